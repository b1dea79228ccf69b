"""The HotpotQA reader of Shao et al. (2020) and DFGN (Qiu et al., 2019), with a choice of reasoning block."""
