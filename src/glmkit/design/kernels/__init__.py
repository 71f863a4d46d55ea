"""The compiled loops behind `Compiled`. Each works on the rows from `start` on."""
