"""The arc-standard transition system, which builds a projective tree with one root.

Words count from 1. Action 0 shifts; ``1 + 2 * r`` and ``2 + 2 * r`` attach a left and a right
dependent with relation ``r``.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

SHIFT, LEFT, RIGHT = 0, 1, 2
ROOT, ABSENT = 0, -1
WORD_SLOTS, CHILD_SLOTS = 14, 8
"""A state shows three words of the stack, three of the buffer, and eight dependents."""


class State:
    """A partial parse. ``heads`` and ``relations`` are indexed by word, and end in a spare."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.stack = [ABSENT, ABSENT, ROOT]
        self.next = 1
        self.heads = [ABSENT] * (length + 2)
        self.relations = [ABSENT] * (length + 2)
        # The two outermost dependents on each side.
        self._left = [(ABSENT, ABSENT)] * (length + 2)
        self._right = [(ABSENT, ABSENT)] * (length + 2)

    @property
    def finished(self) -> bool:
        return self.next > self.length and self.stack[-1] == ROOT

    def allowed(self) -> tuple[bool, bool, bool]:
        """Say whether a shift, a left arc and a right arc can be made."""
        waiting, two_words = self.next <= self.length, self.stack[-2] > ROOT
        return waiting, two_words, two_words or not waiting

    def features(self) -> list[int]:
        """Return the words in the slots, then the relations of the dependents among them."""
        third, second, top = self.stack[-3:]
        ahead = [i if i <= self.length else ABSENT for i in range(self.next, self.next + 3)]
        children = [*self._left[top], *self._right[top], *self._left[second], *self._right[second]]
        return [top, second, third, *ahead, *children, *(self.relations[i] for i in children)]

    def apply(self, action: int) -> None:
        if action == SHIFT:
            self.stack.append(self.next)
            self.next += 1
            return
        relation, rightward = divmod(action - 1, 2)
        dependent = self.stack.pop(-1 if rightward else -2)
        head = self.stack[-1]
        self.heads[dependent], self.relations[dependent] = head, relation
        outermost = self._right if rightward else self._left
        outermost[head] = dependent, outermost[head][0]


def oracle(heads: Sequence[int], relations: Sequence[int]) -> Iterator[tuple[State, int]]:
    """Yield each state on the way to a tree, with the action to take there.

    That is two for each word, or fewer if the system cannot build the tree.
    """
    state, head_of, lacking = State(len(heads)), [ABSENT, *heads], Counter(heads)
    while not state.finished:
        second, top = state.stack[-2:]
        can_shift, can_left, can_right = state.allowed()
        if can_left and head_of[second] == top and not lacking[second]:
            action = LEFT + 2 * relations[second - 1]
            lacking[top] -= 1
        elif can_right and head_of[top] == second and not lacking[top]:
            action = RIGHT + 2 * relations[top - 1]
            lacking[second] -= 1
        elif can_shift:
            action = SHIFT
        else:
            return
        yield state, action
        state.apply(action)
