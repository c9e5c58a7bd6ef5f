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
