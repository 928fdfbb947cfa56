"""The text of the user's Python files: which are read, and when."""

import importlib.util
import linecache
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.inputs.source_texts import function_ranges
from tests.support import entry

X = np.ones(2, np.float32)
NET = """import jax.numpy as jnp
TOKEN = "secret"

def unused(x):
    return x

def f(x):
    y = jnp.sin(x)
    return y * 2
"""


def imported(path, text=NET):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    exec(compile(text, str(path), "exec"), vars(module))
    return module


def quote(module):
    return module.ir.code_at(module.entry.root.source)


def dump(*files):
    ops = (
        f'v{n} = f32[] constant(1), metadata={{source_file="{file}" source_line=9}}'
        for n, file in enumerate(files)
    )
    return entry(*ops)


def test_the_text_is_taken_at_load(tmp_path):
    net = imported(tmp_path / "net.py")
    module = hl.load(net.f, args=(X,))
    (tmp_path / "net.py").write_text("# gone\n" * 20)
    assert quote(module) == quote(hl.load(net.f, args=(X,))) == "return y * 2"
    assert function_ranges(module.ir) == {str(tmp_path / "net.py"): [range(7, 10)]}
    assert quote(hl.passes(module)[-1].module) in ("return y * 2", "y = jnp.sin(x)")


@pytest.mark.parametrize("edited", ["\n" + NET, NET.replace("* 2", "* 3"), NET + "def ("])
def test_a_file_that_was_edited_since_its_import_is_not_quoted(tmp_path, edited):
    net = imported(tmp_path / "net.py")
    (tmp_path / "net.py").write_text(edited)
    module = hl.load(net.f, args=(X,))
    assert (quote(module), [x.code for x in module.findings]) == ("", ["load.source"])


def test_an_edit_elsewhere_and_a_reload_do_no_harm(tmp_path):
    old = imported(tmp_path / "net.py")
    (tmp_path / "net.py").write_text(NET.replace("return x", "return -x"))
    assert quote(hl.load(old.f, args=(X,))) == "return y * 2"
    new = imported(tmp_path / "net.py", "\n" + NET.replace("* 2", "* 3"))
    assert quote(hl.load(new.f, args=(X,))) == "return y * 3"
    # Python may still hold the old text, as it does once a traceback has quoted it.
    assert quote(hl.load(jax.jit(old.f), args=(X,))) in ("", "return y * 2")


def test_a_cell(monkeypatch):
    name, names = "<ipython-input-3-ab>", {}
    monkeypatch.setitem(linecache.cache, name, (len(NET), None, NET.splitlines(True), name))
    exec(compile(NET, name, "exec"), names)
    assert quote(hl.load(names["f"], args=(X,))) == "return y * 2"


def test_an_installed_program_is_the_users_and_its_libraries_are_not(tmp_path):
    library = imported(tmp_path / "site-packages/other/net.py")
    own = imported(tmp_path / "site-packages/mine/train.py", "def step(x):\n    return f(x)\n")
    own.f = library.f
    for program in (own.step, jax.jit(own.step)):
        module = hl.load(program, args=(X,))
        assert quote(module) == "return f(x)"
        assert library.__file__ not in module.ir.source_texts


def test_a_path_that_a_dump_names_is_never_read(tmp_path):
    net = imported(tmp_path / "net.py")
    assert not hl.load(dump(net.__file__)).ir.source_texts
    assert not hl.load(hl.load(net.f, args=(X,)).to_text()).ir.source_texts
    stored = jax.export.export(jax.jit(net.f))(X)
    for program in (
        jax.jit(net.f).lower(X).compiler_ir(),
        lambda x: jnp.cos(stored.call(x)),
        jax.jit(lambda x: jnp.cos(stored.call(x))).lower(X).compile(),
    ):
        assert set(hl.load(program, args=(X,)).ir.source_texts) <= {__file__}


def test_source_root_matches_by_the_tail(tmp_path):
    imported(tmp_path / "pkg/net.py")
    imported(tmp_path / "net.py", "\n" * 8 + "other = 1\n")
    for file in ("/srv/job/pkg/net.py", r"C:\\job\\pkg\\net.py", "/env/site-packages/pkg/net.py"):
        assert quote(hl.load(dump(file), source_root=tmp_path)) == "return y * 2"
    assert quote(hl.load(dump("/env/site-packages/lib/net.py"), source_root=tmp_path)) == ""
    # Either could be the one here.
    assert not hl.load(dump("/a/net.py", "/b/net.py"), source_root=tmp_path).ir.source_texts


def test_source_root_is_never_left(tmp_path):
    root, outside = tmp_path / "root", imported(tmp_path / "outside/net.py").__file__
    root.mkdir()
    (root / "link.py").symlink_to(outside)
    (root / "folder").symlink_to(tmp_path / "outside")
    (root / "keys.txt").write_text(NET)
    (root / "huge.py").write_text("#\n" * 2**21)
    os.mkfifo(root / "pipe.py")
    files = (
        outside,
        "../outside/net.py",
        "link.py",
        "folder/net.py",
        "keys.txt",
        "huge.py",
        "pipe.py",
    )
    module = hl.load(dump(*files), source_root=root)
    assert (module.ir.source_texts, module.findings[0].code) == ({}, "load.source")
    with pytest.raises(hl.HloLabError, match="takes a folder"):
        hl.load(dump("net.py"), source_root=root / "absent")


def test_a_package_that_was_installed_from_a_folder_is_the_users(tmp_path):
    net = imported(tmp_path / "site-packages/mine/net.py")
    (record := tmp_path / "site-packages/mine-1.0.dist-info").mkdir()
    (record / "RECORD").write_text("mine/net.py,,\n")
    (record / "direct_url.json").write_text(f'{{"dir_info": {{}}, "url": "{tmp_path.as_uri()}"}}')
    assert quote(hl.load(lambda x: net.f(x + 1), args=(X,))) == "return y * 2"
