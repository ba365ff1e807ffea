# pretrained where there is a pool to label and no other teacher is named, and else scratch.
name: auto
