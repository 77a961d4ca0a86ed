import sqlparse

query = "SELECT /*+ INDEX(t) */ a FROM t"
stripped = sqlparse.format(query, strip_comments=True)
assert "INDEX" in stripped, stripped
