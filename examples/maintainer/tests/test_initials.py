from initials import initials


def test_each_word_is_shortened():
    assert initials("Portable Network Graphics") == "P. N. G."


def test_a_hyphen_stays():
    assert initials("Écart-Type") == "É.-T."
