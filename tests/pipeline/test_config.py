import itertools

import pytest
from omegaconf import OmegaConf

from rst._cli import CONF_DIR
from rst.config import TrainConfig
from rst.errors import RstError
from tests.makers import config_of

EXPERIMENTS = sorted(file.stem for file in (CONF_DIR / "experiment").glob("*.yaml"))
SWEEPS = sorted(file.stem for file in (CONF_DIR / "sweep").glob("*.yaml"))


def test_the_yaml_defaults_are_the_schemas():
    assert config_of("experiment=trades").model_dump(exclude_defaults=True) == {
        "experiment": "trades",
        "objective": {"name": "trades", "beta": 6},
    }


@pytest.mark.parametrize(
    ("experiment", "objective", "role", "beta", "lambda_natural", "lambda_robust"),
    [
        ("pgd_at", "pgd_at", "unused", 0.5, 0.5, 0.5),
        ("self_training", "standard", "pseudo_labelled", 0, 0.9, 0.5),
        ("robust_consistency", "trades", "unlabelled", 6, 0, 0.5),
        ("rst_pgd_at", "pgd_at", "pseudo_labelled", 0.5, "auto", 0.5),
        ("rst_trades", "trades", "pseudo_labelled", 6, 0.5, 0.5),
        ("rst_pgd_at_eq35", "pgd_at", "pseudo_labelled", 0.5, "auto", "auto"),
        ("rst_trades_eq36", "trades", "pseudo_labelled", 0.5, 0.9, 0.9),
    ],
)
def test_presets_have_the_papers_settings(experiment, objective, role, beta, lambda_natural, lambda_robust):
    config = config_of(f"experiment={experiment}")
    loss, schedule, teacher = config.objective, config.schedule, config.teacher.schedule
    assert (loss.name, config.pool.role, loss.beta) == (objective, role, beta)
    assert (loss.lambda_natural, loss.lambda_robust) == (lambda_natural, lambda_robust)
    assert (config.model.depth, config.model.width, config.threat.epsilon) == (28, 10, 8 / 255)
    assert (schedule.epochs, schedule.epoch_size, schedule.batch_size) == (200, 50_000, 256)
    assert (teacher.epochs, teacher.epoch_size, teacher.batch_size) == (200, "labelled", 128)


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_a_budget_scales_the_model_and_never_touches_data_pool_threat_or_precision(experiment):
    budgets = ("paper", "laptop", "smoke", "sprint")
    paper, *smaller = (config_of(f"experiment={experiment} budget={name}") for name in budgets)
    for config in smaller:
        assert config.model.depth == 10
        assert config.evaluation.examples
        for section in ("data", "pool", "threat", "trainer", "objective"):
            assert getattr(config, section) == getattr(paper, section)


@pytest.mark.parametrize("experiment", ["standard", "quickstart", "rst_modern", "rst_spatial_random"])
def test_the_command_line_wins(experiment):
    config = config_of(
        f"experiment={experiment} sweep=figure_1b budget=laptop model=wrn16_4 schedule.epochs=7 threat=l2 "
        "data=svhn pool=none evaluation=apgd evaluation.examples=9"
    )
    assert (config.model.depth, config.model.width, config.schedule.epochs, config.threat.epsilon) == (16, 4, 7, 0.5)
    assert (config.data.name, config.pool.name, config.evaluation.suite) == ("svhn", "none", "apgd")
    assert config.evaluation.examples == 9


@pytest.mark.parametrize(
    ("words", "attack", "ramp", "suite"),
    [
        ("experiment=madry", "nfgsm", 0.5, "fast"),
        ("experiment=rst_fast threat=l2", "nfgsm", 0.5, "fast"),
        ("experiment=rst_fast attack=pgd evaluation=pgd", "pgd", 0, "pgd"),
        ("experiment=spatial_worst_of_10", "pgd", 0, "grid"),
        ("experiment=rst_fast budget=paper", "pgd", 0.1, "fast"),
    ],
)
def test_the_sprints_attack_gives_way_to_the_threat_and_to_the_user(words, attack, ramp, suite):
    config = config_of(f"budget=sprint {words}")
    assert (config.attack.name, config.attack.ramp, config.evaluation.suite_for(config.threat)) == (attack, ramp, suite)


@pytest.mark.parametrize("sweep", SWEEPS)
def test_every_sweep_composes(sweep):
    file = "figure_1b" if sweep.startswith("figure_9") else sweep
    axes = OmegaConf.load(CONF_DIR / "sweep" / f"{file}.yaml").hydra.sweeper.params
    options = {key: str(values).split(",") for key, values in axes.items()}
    ends = {key: values if key == "experiment" else values[-1:] for key, values in options.items()}
    for point in itertools.product(*ends.values()):
        config = config_of(
            f"sweep={sweep} " + " ".join(f"{key}={value}" for key, value in zip(ends, point, strict=True))
        )
        assert (config.model.depth, config.model.width) == ((28, 10) if sweep == "table_1_linf" else (40, 2))
        assert config.threat.name == ("spatial" if sweep == "table_1_spatial" else "linf")


@pytest.mark.parametrize(("text", "value"), [("8/255", 8 / 255), ("0.031", 0.031), ("0.5/255", 0.5 / 255), ("0", 0)])
def test_radii_as_people_write_them(text, value):
    assert config_of(f"experiment=trades threat.epsilon={text}").threat.epsilon == value


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+schedule.epoch=3", "Unknown key schedule.epoch. Did you mean schedule.epochs?"),
        ("threat.epsilon=-1/255", "threat.epsilon=-1/255: input should be greater than or equal to 0"),
        ("threat.epsilon=8", "write threat.epsilon=8/255"),
        ("threat.epsilon=1/0", "threat.epsilon=1/0: expected a number"),
        ("threat.epsilon=nan", "expected a finite number"),
        ("attack.step_size=2", "write 2/255"),
        ("schedule.epochs=true", "schedule.epochs=True: expected a number"),
        ("schedule.epoch_size=labeled", "expected a number or 'labelled'"),
        ("data.subsample=0.1", "data.subsample=0.1"),
        ("model.depth=30", "model.depth=30"),
        ("teacher.model=resnet", "teacher.model=resnet"),
        ("+trainer.max_epochs=3", "use schedule.epochs"),
        ("threat=spatial evaluation=apgd", "Use evaluation=grid"),
        ("threat=spatial threat.epsilon=0.1", "threat=spatial has no threat.epsilon"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(override, message):
    with pytest.raises(RstError) as error:
        config_of(f"experiment=rst_trades {override}")
    assert message in str(error.value)
    assert "\n" not in str(error.value)


def test_a_config_can_be_made_without_hydra():
    assert TrainConfig(threat={"epsilon": "2/255"}).threat.epsilon == 2 / 255
