"""Bidirectional LSTM and GRU layers on packed rows. Each example starts from a zero state, in both directions.

Axis letters: N lanes in a batch, T time steps in a lane, P independent passes over each token, H units in one
direction, G gates. An axis of size 2 is the direction, forward first.
"""

from jaxqa.layers.recurrent.lanes import Lanes
from jaxqa.layers.recurrent.modules import BiGru, BiLstm

__all__ = ["BiGru", "BiLstm", "Lanes"]
