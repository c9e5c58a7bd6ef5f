import shutil
from pathlib import Path

import hpcml
from tests.helpers import python

PROGRAM = """
from hpcml.kernels.strings import Strings, _hash_all
print(Strings.of(["a"]).spans().hashes()[0], len(_hash_all.stats.cache_misses))
"""


def test_code_is_cached_until_a_callee_in_another_file_changes(tmp_path):
    copy = shutil.copytree(Path(hpcml.__file__).parent, tmp_path / "hpcml")
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)

    def run():
        return python(program, HPCML_CACHE=str(tmp_path / "cache")).stdout.split()

    value, compiled = run()
    assert compiled == "1" and run() == [value, "0"]
    callee = copy / "kernels" / "random.py"
    callee.write_text(callee.read_text().replace("uint64(31)", "uint64(29) "))
    assert run()[0] != value


OVER_QUOTA = """
import builtins, errno, os
def refusing(original):
    def call(path, *more, **options):
        is_reading = original is plain_open and (*more, "r")[0] in ("r", "rb")
        if str(path).startswith(os.environ["HPCML_CACHE"]) and not is_reading:
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        return original(path, *more, **options)
    return call
plain_open = open
builtins.open, os.mkdir = refusing(open), refusing(os.mkdir)
"""


def test_a_cache_that_cannot_be_written_is_still_read_and_a_spare_one_is_kept(tmp_path):
    def misses(cache, prologue):
        places = {"HPCML_CACHE": str(tmp_path / cache), "TMPDIR": str(tmp_path)}
        return python("-c", prologue + PROGRAM, **places).stdout.split()[1]

    assert [misses("warm", ""), misses("warm", OVER_QUOTA)] == ["1", "0"]
    assert [misses("cold", OVER_QUOTA), misses("cold", OVER_QUOTA)] == ["1", "0"]
