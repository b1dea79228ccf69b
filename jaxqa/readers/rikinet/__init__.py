"""RikiNet (Liu et al., 2020): dynamic paragraph dual attention, and a cascade from paragraph to span to type."""
