# The quick half of `cutile.base.guards`: a guard whose place holds the very same object needs no Python.

cdef extern from "Python.h":
    PyObject* PyDict_GetItemWithError(PyObject* items, PyObject* key)
    int PyDict_Next(PyObject* items, Py_ssize_t* position, PyObject** key, PyObject** value)
    PyObject* PyCell_GET(PyObject* cell)
    PyObject* PyFunction_GET_CODE(PyObject* function)

cdef enum Place:  # as in cutile.base.guards
    ITEM
    CELL
    CODE
    ATTRIBUTE
    COMPUTED

cdef object ABSENT = guards.ABSENT


@cython.final
cdef class QuickGuard:
    cdef object guard, owner, key, expected
    cdef Place place
    cdef bint is_owner_weak, is_expected_weak
    cdef PyObject* found  # what the place holds if the guard does: NULL for nothing
    cdef Py_ssize_t position  # of the key in its dict, when the guard was made; -1 if it was not there

    def __init__(self, guard):
        self.guard, self.place, self.owner, self.key = guard, guard.place, guard.owner, guard.key
        if type(self.key) is str:
            self.key = sys.intern(self.key)  # as the names in a module are
        self.is_owner_weak, self.is_expected_weak = type(guard.owner) is guards.Weak, type(guard.expected) is guards.Weak
        self._expect(guard.expected)
        self.position = self._find_key() if self.place == ITEM else -1

    cdef Py_ssize_t _find_key(self) except -2:
        cdef Py_ssize_t position = 0, following = 0
        cdef PyObject* key
        while PyDict_Next(<PyObject*>self.owner, &following, &key, NULL):
            if key == <PyObject*>self.key:
                return position
            position = following
        return -1

    cdef inline PyObject* _item(self) noexcept:
        """A key seldom moves, and looking there is quicker than hashing."""
        cdef Py_ssize_t position = self.position
        cdef PyObject* key
        cdef PyObject* value
        if position >= 0 and PyDict_Next(<PyObject*>self.owner, &position, &key, &value) and key == <PyObject*>self.key:
            return value
        return PyDict_GetItemWithError(<PyObject*>self.owner, <PyObject*>self.key)

    cdef void _expect(self, value) noexcept:
        self.found = NULL if value is ABSENT else <PyObject*>value
        self.expected = value

    cdef inline bint holds(self) except -1:
        return self.holds_by_identity() or self._ask_python()

    cdef inline bint holds_by_identity(self) except -1:
        cdef PyObject* found
        if self.place == ITEM:
            found = self._item()
        elif self.place == CELL:
            found = PyCell_GET(<PyObject*>self.owner)
        elif self.place == CODE:
            found = PyFunction_GET_CODE(<PyObject*>self.owner)
        else:
            return self._attribute_holds()
        return found == self.found or found != NULL and self._is_expected(<object>found)

    cdef bint _attribute_holds(self) except -1:
        if self.place != ATTRIBUTE:
            return False
        try:
            return self._is_expected(getattr(self.owner() if self.is_owner_weak else self.owner, self.key, ABSENT))
        except Exception:
            return False

    cdef bint _is_expected(self, value) except -1:
        return value is not None and value is self.expected() if self.is_expected_weak else value is self.expected

    cdef bint _ask_python(self) except -1:
        if not self.guard.holds():
            return False
        self._expect(self.guard.expected)
        return True


cdef class RevisionCheck:
    """The part of `Revisions` that a warm launch reads. It supplies `_advance`, which runs when a guard fails."""

    cdef Py_ssize_t _number
    cdef tuple _guards

    def __cinit__(self, *arguments):
        self._guards = ()

    def _arm(self, Py_ssize_t number, guards):
        cdef tuple quick = tuple([QuickGuard(guard) for guard in guards])
        self._number, self._guards = number, quick

    def current(self):
        """The number of the revision whose guards all hold."""
        return self._current()

    @cython.final
    cdef inline Py_ssize_t _current(self) except -1:
        cdef Py_ssize_t i, number = self._number
        cdef tuple quick = self._guards
        for i in range(len(quick)):
            if not (<QuickGuard>quick[i]).holds():
                return self._advance()
        return number
