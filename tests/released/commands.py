"""The commands that made each release's `stored` folder. They ran inside that folder."""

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
