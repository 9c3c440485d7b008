// Cheap ways to tell that dicts are unchanged: one count of the changes to many, through the dict
// watchers of Python 3.12 and later, and each dict's own version, up to Python 3.12.
// Each extension that included this would have its own count.
#pragma once

#include <Python.h>

#include <cstdint>
#include <vector>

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

// The version of PEP 509, or 0 where it is missing or skips changes to an object's attributes.
inline std::uint64_t dict_version([[maybe_unused]] PyObject* dict) {
#if PY_VERSION_HEX < 0x030D0000
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    return reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;
#pragma GCC diagnostic pop
#else
    return 0;
#endif
}

// An object, or with `by_type` any instance of exactly that type. Null stands for none.
struct Expected {
    PyObject* object;
    bool by_type;

    bool matches(PyObject* found) const {
        if (!by_type) return found == object;
        return found && reinterpret_cast<PyObject*>(Py_TYPE(found)) == object;
    }
};

// What one dict must hold. It owns no reference.
class WatchedDict {
public:
    WatchedDict() = default;
    explicit WatchedDict(PyObject* dict) : dict_(dict) {}

    void expect_entry(PyObject* key, Expected value) { some_.push_back({key, value}); }

    // The keys that it has now, in their order, and with `values` those too.
    void expect_contents(bool values) {
        PyObject *key, *value;
        whole_ = true, compares_values_ = values;
        all_.clear();
        for (Py_ssize_t at = 0; PyDict_Next(dict_, &at, &key, &value);) {
            all_.push_back({key, {value, false}});
        }
    }

    bool holds() {
        std::uint64_t const version = dict_version(dict_);
        if (version != 0 && version == version_) return true;
        if (whole_ && !has_contents()) return false;
        for (Entry const& entry : some_) {
            if (!entry.value.matches(PyDict_GetItem(dict_, entry.key))) return false;
        }
        version_ = version;
        return true;
    }

private:
    struct Entry {
        PyObject* key;
        Expected value;
    };

    bool has_contents() const {
        if (static_cast<std::size_t>(PyDict_GET_SIZE(dict_)) != all_.size()) return false;
        PyObject *key, *value;
        Py_ssize_t at = 0;
        for (Entry const& entry : all_) {
            if (!PyDict_Next(dict_, &at, &key, &value) || key != entry.key) return false;
            if (compares_values_ && value != entry.value.object) return false;
        }
        return true;
    }

    PyObject* dict_ = nullptr;
    std::uint64_t version_ = 0;  // when it last held
    bool whole_ = false, compares_values_ = false;
    std::vector<Entry> all_, some_;
};

}  // namespace trtcy
