"""The extractive reader of BERT and BigBird: a span, and optionally yes or no and supporting sentences."""
