"""Fits of rows with gaps: a normal distribution of the observed entries, then the PCA it expects.

Every distribution here is fitted in standard units: each column less its observed mean, over its
observed deviation. So no fill depends on a column's unit.
"""
