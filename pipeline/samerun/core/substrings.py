"""Find many words in many texts at once, by the algorithm of Aho and Corasick."""

from collections import deque
from collections.abc import Iterable


class WordFinder:
    """A trie of words, which reads a text once however many words there are.

    A state is a number that stands for the start of some word. State 0 is the empty start.
    """

    def __init__(self, words: Iterable[str]) -> None:
        self._steps: list[dict[str, int]] = [{}]
        self._words: dict[int, str] = {}
        for word in words:
            state = 0
            for letter in word:
                if letter not in self._steps[state]:
                    self._steps[state][letter] = len(self._steps)
                    self._steps.append({})
                state = self._steps[state][letter]
            self._words[state] = word

        self._fallback = [0] * len(self._steps)  # the longest shorter state that each ends in
        self._longest_word = [0] * len(self._steps)  # the longest word that each ends in
        ahead = deque([0])
        while ahead:
            parent = ahead.popleft()
            for letter, state in self._steps[parent].items():
                fallback = self._step(self._fallback[parent], letter) if parent else 0
                self._fallback[state] = fallback
                is_word = state in self._words
                self._longest_word[state] = state if is_word else self._longest_word[fallback]
                ahead.append(state)

    def words_in(self, text: str) -> list[str]:
        """The words that occur in `text`, each once. The empty word is never among them."""
        found: set[int] = set()
        state = 0
        for letter in text:
            state = self._steps[state].get(letter) or self._step(state, letter)
            word = self._longest_word[state]
            while word and word not in found:
                found.add(word)
                word = self._longest_word[self._fallback[word]]
        return [self._words[word] for word in found]

    def _step(self, state: int, letter: str) -> int:
        while state and letter not in self._steps[state]:
            state = self._fallback[state]
        return self._steps[state].get(letter, 0)
