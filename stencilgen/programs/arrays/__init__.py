"""Operations on whole arrays of any rank, as expressions (expressions.py), and as stencils (stencils.py)."""
