"""Mappings that bring two or more sets of vectors into one space.

The mappings:

- ``linear``: closed forms (Procrustes, least squares, CCA, re-weighted CCA).
- ``contrastive``: a linear mapping trained by gradient descent on the InfoNCE loss.
- ``joint``: closed forms for more than two languages.

How one is fitted:

- ``self_learning``: refit a mapping to the dictionary that it induces.
- ``selection``: choose among mappings by precision on held-out pairs.
- ``prior``: learn from the seed which targets are likely translations.
- ``unsupervised``: find a seed dictionary from the vectors alone.

What those are built on: ``projection`` (a fitted mapping, and normalisation), ``pairs``
(dictionaries as arrays), ``distances`` and ``graph`` (nearest neighbours on one device), and
``settings`` (the options).

To add a mapping, write a function from ``Moments`` to ``Mapping`` in ``linear``, enter it in
``linear.CLOSED_FORMS``, and add its name to ``settings.MappingName``. Self-learning, ``--mapping``
and saved models then work with it. A mapping that is trained enters its starting point there, and
its training in ``self_learning.MappedSample.refitted``, as ``contrastive`` does.
"""
