"""Stromal tumour-infiltrating lymphocytes (sTILs) of breast carcinoma in H&E."""
