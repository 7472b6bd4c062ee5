import unittest

from solution import slug


class SlugTest(unittest.TestCase):
    def test_punctuation_is_dropped(self):
        self.assertEqual(slug("Hello, world!"), "hello-world")
