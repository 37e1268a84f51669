from bdecf_count import CountSettings

from bdecf.testing import MemberContract


class TestCount(MemberContract):
    settings = CountSettings()
