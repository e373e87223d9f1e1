from dj_tests.web_servers import serve  # noqa: F401
