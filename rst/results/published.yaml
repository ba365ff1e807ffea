# The tables of Raghunathan et al. (2020), https://arxiv.org/abs/2002.10716, and the settings that each row holds for.
# A key that a row lacks has the value that rst gives it in any stored record that lacks it.

recipes:
  - &wrn_28_10 {model.depth: 28, model.width: 10}
  - &wrn_40_2 {model.depth: 40, model.width: 2}
  - &sgd
    schedule.epochs: 200
    schedule.learning_rate: 0.1
    schedule.shape: cosine
    schedule.momentum: 0.9
    schedule.weight_decay: 0.0005
  - &standard
    <<: *sgd
    objective.name: standard
    model.normalize: true
    schedule.epoch_size: labelled
    schedule.batch_size: 128
  - &student {<<: *sgd, schedule.epoch_size: 50000, schedule.batch_size: 256}
  - &pgd_at {<<: *student, objective.name: pgd_at, objective.beta: 0.5, attack.steps: 10}
  - &trades {<<: *student, objective.name: trades, objective.beta: 6, attack.steps: 10}
  - &pool {pool.name: tiny_images, schedule.pool_fraction: 0.5, objective.lambda_robust: 0.5}
  - &taught
    <<: *pool
    pool.role: pseudo_labelled
    pool.labels: teacher
    objective.lambda_natural: 0.9
    teacher.schedule.epochs: 200
    teacher.schedule.epoch_size: labelled
    teacher.schedule.batch_size: 128
    teacher.schedule.learning_rate: 0.1
  - &rst {<<: [*pgd_at, *taught]}
  - &consistency {<<: [*trades, *pool], pool.role: unlabelled, pool.labels: none, objective.lambda_natural: 0}
  - &rst_trades {<<: [*trades, *pool], pool.role: pseudo_labelled, pool.labels: shipped, objective.lambda_natural: 0.5}

# By the name of its ready-made sweep. A row has its name, its standard and its robust accuracy in % with the digits that
# were printed, its settings, and whose result it is if the paper cites it.
tables:
  table_1_linf:
    title: "Table 1: ℓ∞ ε = 8/255"
    threat: ℓ∞ ε = 8/255
    how: WRN-28-10 against PGD-10, evaluated by PGD-40 with 5 restarts
    settings: *wrn_28_10
    rows:
      - [Standard training, "95.2", "0.8", *standard]
      - [PGD-AT, "87.3", "45.8", *pgd_at, Madry et al.]
      - [PGD-AT, "87.3", "45.8", {<<: *pgd_at, objective.beta: 1}, Madry et al.]
      - [TRADES, "84.0", "55.4", *trades, Zhang et al.]
      - [Self-training, "96.4", "0.3", {<<: [*student, *taught]}]
      - [Robust consistency, "83.2", "56.5", *consistency, Carmon et al.]
      - [RST + PGD-AT, "91.8", "58.5", *rst]
      - [RST + TRADES, "89.7", "63.1", *rst_trades, Carmon et al.]
  table_1_spatial:
    title: "Table 1: rotations and shifts"
    threat: rotations to 30° and shifts to 0.1071
    how: WRN-40-2, evaluated on a grid
    settings: {<<: *wrn_40_2, threat.name: spatial}
    rows:
      - [Standard training, "94.6", "0.2", *standard]
      - [Worst-of-10, "95.0", "73.9", {<<: *pgd_at, attack.tries: 10}]
      - [Random, "95.1", "67.7", {<<: *pgd_at, attack.tries: 1}]
      - [RST + worst-of-10, "95.8", "75.1", {<<: *rst, attack.tries: 10}]
      - [RST + random, "95.8", "70.9", {<<: *rst, attack.tries: 1}]
  table_2:
    title: "Table 2: ℓ∞ ε = 1/255"
    threat: ℓ∞ ε = 1/255
    how: WRN-40-2 against PGD-10, evaluated by PGD-40 with 5 restarts
    settings: *wrn_40_2
    rows:
      - [Standard training, "94.63", about 0, *standard]
      - [PGD-AT, "94.15", "85.59", *pgd_at]
      - [RST + PGD-AT, "95.58", "88.74", *rst]
  table_3:
    title: "Table 3: ℓ∞ ε = 2/255"
    threat: ℓ∞ ε = 2/255
    how: WRN-40-2 against PGD-10, evaluated by PGD-40 with 5 restarts
    settings: *wrn_40_2
    rows:
      - [Standard training, "94.63", about 0, *standard]
      - [PGD-AT, "92.69", "77.87", *pgd_at]
      - [RST + PGD-AT, "95.15", "83.50", *rst]
