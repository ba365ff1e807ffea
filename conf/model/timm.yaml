# Any network of timm: model=timm model.backbone=resnet18.a1_in1k model.pretrained=true
architecture: timm
backbone: ???
