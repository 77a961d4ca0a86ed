"""The ways to sign a bundle, and the files that say whom a verifier trusts."""
