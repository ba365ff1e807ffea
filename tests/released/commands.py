"""The commands behind the frozen releases. They run in a folder that holds `runs`, `cache` and `images`."""

_SMALL = (
    "budget=smoke logger=csv cache_dir=cache trainer.accelerator=cpu trainer.precision=32-true "
    "evaluation.diagnostic_examples=0"
)
DIGITS = f"{_SMALL} data=digits threat=linf_digits pool=heldout data.subsample=10"

_OWN_CODE = "model=custom model._target_=tests.released.networks.perceptron"
_CHEAP = f"{DIGITS} {_OWN_CODE} schedule.optimizer=muon schedule.learning_rate=0.02 attack=nfgsm guard.examples=16"
_GLANCE = (
    "data=digits threat=linf_digits cache_dir=cache trainer.accelerator=cpu evaluation.examples=32 "
    "evaluation.diagnostic_examples=0"
)
_IMAGES = f"{_SMALL} {_OWN_CODE} data=custom threat=linf_digits data.crop_padding=1"
_HELD_OUT = f"{_IMAGES} data.path=images/train data.test_fraction=0.25"
_FEW_LABELS = f"{DIGITS} {_OWN_CODE} experiment=few_labels guard.examples=16"

FINISHED = {
    "v0_1": [f"{DIGITS} experiment=rst_trades"],
    "v0_2": [
        f"{_CHEAP} experiment=rst_fast evaluation=fast",
        f"{DIGITS} {_OWN_CODE} experiment=rst_stability",
        f"{DIGITS} {_OWN_CODE} experiment=standard",
    ],
    "v0_3": [
        f"{DIGITS} experiment=rst_trades attack.steps=5 keep_checkpoint=false",
        _FEW_LABELS,
        f"{_HELD_OUT} experiment=trades",
    ],
}
INTERRUPTED = {
    "v0_1": [
        f"{DIGITS} experiment=rst_pgd_at averaging.decay=0.9 schedule.epochs=3",
        f"{DIGITS} experiment=trades selection.fraction=0.2 schedule.epochs=3 "
        "model=custom model._target_=tests.released.networks.linear",
    ],
    "v0_2": [f"{_CHEAP} experiment=rst_fast evaluation=fast schedule.epochs=3 guard.cost=10 selection.fraction=0.2"],
    "v0_3": [
        f"{DIGITS} experiment=rst_pgd_at awp.enabled=true schedule.epochs=3",
        f"{_FEW_LABELS} schedule.epochs=3 guard.cost=10",
        f"{_HELD_OUT} experiment=madry selection.fraction=0.2 schedule.epochs=3",
        # The pool holds a copy of a test image, on which this release trained.
        f"{_IMAGES} data.path=images pool=files pool.path=pool experiment=rst_trades schedule.epochs=3",
    ],
}
INTERRUPTED_AT_STEP = {"v0_1": 4, "v0_2": 4, "v0_3": 5}
EVALUATIONS = {
    "v0_1": [f"checkpoint=export.safetensors {_GLANCE} evaluation.steps=2 evaluation.restarts=1"],
    "v0_2": [
        f"checkpoint=export.safetensors {_GLANCE} trust=true evaluation=fast",
        f"checkpoint=export.safetensors {_GLANCE} trust=true evaluation=certify evaluation.draws=100",
    ],
    "v0_3": [
        f"checkpoint=runs/few_labels-* {_GLANCE} trust=true evaluation=fast export=export.{suffix}"
        for suffix in ("safetensors", "onnx", "pt2")
    ],
}

# Each one is added to DIGITS. Together they cross every rule by which a key enters or leaves a digest.
IDENTITIES = [
    "experiment=standard",
    "experiment=standard attack.steps=5 objective.beta=2 teacher.model=wrn16_1 pool.soft=true",
    "experiment=standard threat=l2 evaluation=apgd evaluation.examples=9 evaluation.seed=3",
    "experiment=standard objective.name=trades",
    "experiment=self_training objective.lambda_robust=0.3 schedule.pool_fraction=0.25",
    "experiment=pgd_at objective.kl=perturbed_first attack.tries=3 objective.lambda_natural=0.1",
    "experiment=pgd_at attack.step_size=1/255 attack.start=uniform attack.batch_statistics=true",
    "experiment=trades awp.gamma=0.1 selection.steps=7 teacher.schedule.epochs=9",
    "experiment=trades awp.enabled=true awp.gamma=0.1 selection.fraction=0.1 averaging.decay=0.9",
    "experiment=trades +model.arguments.unused=1 model.lineage=deepmind model.normalize=true",
    "experiment=trades +trainer.gradient_clip_val=1 +trainer.log_every_n_steps=1 +trainer.deterministic=true",
    "experiment=trades schedule.shape=one_cycle schedule.warmup=0.1 schedule.momentum=0 schedule.decay_batchnorm=false",
    "experiment=trades watch.examples=3 compile=false checkpoint_minutes=1 evaluation.batch_size=4 seed=5",
    "experiment=trades model=custom model._target_=tests.released.networks.linear model.depth=16",
    "experiment=trades objective._target_=rst.objectives.Trades objective.kl=perturbed_first",
    "experiment=trades objective._target_=rst.objectives.AdversarialTraining objective.kl=perturbed_first",
    "experiment=trades objective._target_=rst.objectives.Standard",
    "experiment=robust_consistency pool.min_confidence=0.5",
    "experiment=rst_trades",
    "experiment=rst_trades +trainer.gradient_clip_val=1 trainer.precision=bf16-mixed seed=2",
    "experiment=rst_trades teacher.model=wrn16_1 teacher.backbone=resnet50 teacher.schedule.learning_rate=0.3",
    "experiment=rst_trades teacher=pretrained teacher.resolution=64",
    "experiment=rst_trades teacher.checkpoint=export.safetensors",
    "experiment=rst_trades pool.soft=true pool.per_class=5 pool.min_confidence=0.2 data.flip=true",
    "experiment=rst_trades model=custom model._target_=tests.released.networks.linear",
    "experiment=rst_trades pool=files pool.path=images/train data.crop_padding=1",
    "experiment=rst_trades data=custom data.path=images data.subsample=1 pool=files pool.path=images/train",
    "experiment=rst_trades_eq36",
    "experiment=rst_pgd_at_eq35",
    "experiment=rst_modern",
    "experiment=rst_spatial_worst_of_10 threat=spatial attack.start=uniform evaluation.restarts=3",
    "experiment=spatial_random threat=spatial threat.max_angle=10",
]
IDENTITIES_SINCE_0_2 = [
    "experiment=rst_fast budget=sprint",
    "experiment=rst_fast budget=sprint threat=l2 teacher.model=resnet18 guard.drop=0.2",
    "experiment=standard budget=sprint",
    "experiment=madry attack=fgsm attack.relative_step=1 attack.ramp=0.2 guard.enabled=false",
    "experiment=rst_mart model=preact_resnet18 data.augment=[cutout,cutmix] trainer.accumulate_grad_batches=2",
    "experiment=rst_trades teacher.schedule.optimizer=muon teacher.schedule.shape=linear teacher.schedule.hold=0.2",
    "experiment=rst_trades schedule._target_=torch.optim.Adam teacher.schedule._target_=torch.optim.Adam",
    "experiment=rst_trades model=timm model.backbone=test_resnet model.resolution=16",
    "experiment=rst_trades teacher.model=timm teacher.backbone=test_resnet teacher.resolution=16",
    "experiment=rst_trades model.checkpoint=export.safetensors",
    "experiment=rst_trades objective.label_smoothing=0.1 selection.fraction=0.1 selection.attack=fast",
    "experiment=rst_stability attack.sigma=0.5 evaluation.sigma=0.5",
    "experiment=trades threat=l1 evaluation=fast data.augment=[rst.data.transforms.cutout]",
]
