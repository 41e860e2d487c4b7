"""One model each, behind the contracts in `s2s.contracts`."""
