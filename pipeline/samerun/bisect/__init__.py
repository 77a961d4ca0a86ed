"""Find what broke or fixed a check, by running plans that differ in one release or commit."""
