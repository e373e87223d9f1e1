from dj_tests.proxy import proxy  # noqa: F401
from dj_tests.web_servers import serve  # noqa: F401
