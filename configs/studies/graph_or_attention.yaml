# The comparison of Shao et al. (2020), as a full grid. THIS STUDY HAS NOT BEEN RUN AT FULL SCALE.
config: graph_hotpotqa
folder: runs/studies/graph_or_attention
seeds: [0, 1, 2]
scores: [joint_f1, joint_em, f1, sp_f1]
overrides: ["helpers.selector.run_dir=${folder}/selector"]    # trained once, for all runs
grid:
  encoder:
    frozen: [reader.fine_tune=false, optimizer.learning_rate=2e-4]
    fine-tuned: []
  reasoning:
    no graph: [reader.reasoning=none]
    fusion block: [reader.reasoning=fusion]
    graph attention: [reader.reasoning=graph_attention]
    self-attention: [reader.reasoning=self_attention]
    Transformer: [reader.reasoning=transformer]
    masked Transformer: [reader.reasoning=masked_transformer]
