// One count of the changes to many dicts, through the dict watchers of Python 3.12 and later.
// Each extension that included this would have its own.
#pragma once

#include <Python.h>

namespace trtcy {

inline unsigned long long dict_changes = 0;

// False if this Python cannot, or has no watcher to spare.
inline bool count_changes_of([[maybe_unused]] PyObject* dict) {
#if PY_VERSION_HEX >= 0x030C0000
    static int const watcher =
        PyDict_AddWatcher([](PyDict_WatchEvent, PyObject*, PyObject*, PyObject*) {
            ++dict_changes;
            return 0;
        });
    if (watcher >= 0 && PyDict_Watch(watcher, dict) == 0) return true;
    PyErr_Clear();
#endif
    return false;
}

}  // namespace trtcy
