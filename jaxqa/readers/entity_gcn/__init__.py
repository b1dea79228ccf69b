"""Entity-GCN (De Cao et al., 2019): a gated R-GCN over the mentions of the subject and the candidates."""
