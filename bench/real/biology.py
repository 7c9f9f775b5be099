"""Gene expression and single cells, with one row for each sample or cell."""

import numpy as np
import scipy.sparse

from bench.real.packages import r_matrix, r_table


def leukaemia():
    """Microarrays from the Ritz Laboratory at the DFCI, in Xiaochun Li's package ALL."""
    return r_matrix("r-bioc-all", "ALL", "ALL", "Biobase::exprs(ALL)")


def tissues():
    """Expression in seven tissues, from Rafael Irizarry and Amy Gill's dslabs."""
    return r_table("dslabs", "tissue_gene_expression").select_dtypes("number").to_numpy()


def myoblasts():
    """log(1 + FPKM) of single muscle cells, from Cole Trapnell's HSMMSingleCell."""
    item = "HSMM_expr_matrix"
    return np.log1p(r_matrix("r-bioc-hsmmsinglecell", "HSMMSingleCell", item, item))


def blood_cells():
    """UMI counts of blood cells by 10x Genomics, in Hafemeister and Choudhary's sctransform."""
    counts = r_matrix("r-cran-sctransform", "sctransform", "pbmc", "Matrix::as.matrix(pbmc)")
    return scipy.sparse.csr_array(counts)
