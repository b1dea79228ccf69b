# A tiny sparse reader, from scratch, on generated reports whose answers lie far from the question. No download.
run_dir: runs/quickstart
seed: 0
data:
  task: squad
  train: generated:train:3000
  eval: generated:dev:200
encoder:
  max_positions: 1024
  layers: 2
  heads: 4
  hidden_size: 64
  feed_forward_size: 128
  dropout: 0.0
  init_scale: 0.1
attention:
  pattern: bigbird
  block_size: 16
  random_blocks: 1
windows:
  question_tokens: 14
reader:
  answer_tokens: 4
  no_answer: false
train:
  steps: 300
  rows: 8
  row_length: 1024
  log_every: 10
optimizer:
  learning_rate: 3.0e-3
  schedule: constant
  warmup_steps: 20
  beta2: 0.98
checkpoint:
  every: 100
