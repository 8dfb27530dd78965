"""The reference is made from the source, where the docstrings' shared text is not yet filled in."""

import griffe

from heckselect.postestimation.shared_text import filled


class FillDocstrings(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = filled(obj.docstring.value)
