"""NumNet (Ran et al., 2019): QANet with a graph of numbers. Without the graph it is NAQANet."""
