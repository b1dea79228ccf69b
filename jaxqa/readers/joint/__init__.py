"""BERT-joint (Alberti et al., 2019) and, with heads for the long answer, BigBird's reader for Natural Questions."""
