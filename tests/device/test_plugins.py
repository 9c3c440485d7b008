"""`plugins=`, with libraries that the stand-in TensorRT understands."""

import onnx
import pytest

from tests import models, processes, standins

pytestmark = pytest.mark.standins_only

STYLES = {
    "registers itself": """
        extern "C" void standin_register_plugin(char const*);
        static int const registered = (standin_register_plugin("Twist"), 0);
        extern "C" void setLoggerFinder(void*) {}
        extern "C" char const* getCreators() { return "Twist"; }""",
    "is asked": """
        extern "C" void setLoggerFinder(void*) {}
        extern "C" char const* getCreators() { return "Twist"; }""",
}
ATTEMPT = """
import pickle
def attempt(use, *arguments, **named):
    try:
        use(*arguments, **named)
    except trtcy.Error as error:
        print(type(error).__name__, "Twist" in str(error), "plugins=[paths]" in str(error))
def run(model):
    x = models.values(2, 8)
    print((model(x) == models.mlp_result(x)).all())
os.chdir(sys.argv[1])
"""


def compile_library(source, path):
    return processes.compile_cpp(source, path, "-shared", "-fPIC", standins.BUILT / "tensorrt.so")


@pytest.fixture
def folder(tmp_path):
    (model := models.mlp(2)).graph.node[1].name = "needs Twist"
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path


@pytest.mark.parametrize("style", STYLES)
def test_a_plugin_is_named_until_its_library_is_given(style, folder):  # F5
    compile_library(STYLES[style], folder / "twist.so")
    building = """
attempt(trtcy.build, "model.onnx")
trtcy.build("model.onnx", plugins=["twist.so"]).save("model.plan")
run(model := trtcy.load("model.onnx", plugins="twist.so"))
open("model.pickle", "wb").write(pickle.dumps(model))
"""
    assert processes.run(ATTEMPT + building, folder) == (0, "BuildError True False\nTrue\n", "")
    for use in (
        'run(trtcy.load("model.plan", plugins=["twist.so"]))',
        'print(trtcy.Engine("model.plan", plugins=["twist.so"]).num_layers == 3)',
        'run(pickle.load(open("model.pickle", "rb")))',
    ):
        script = f'{ATTEMPT}attempt(trtcy.load, "model.plan")\n{use}'
        assert processes.run(script, folder) == (0, "PlanError True True\nTrue\n", "")


def test_a_changed_library_means_another_build(folder):
    script = 'print(trtcy.load("model.onnx", plugins="twist.so", cache=".").report().builds)'
    builds = []
    for extra in "", "", "int more = 1;":
        compile_library(STYLES["is asked"] + extra, folder / "twist.so")
        builds.append(processes.run(ATTEMPT + script, folder)[1])
    assert builds == ["1\n", "0\n", "1\n"]


def test_the_standard_plugins_load_by_themselves(folder, line):  # F5
    for library in standins.BUILT.glob("*.so*"):
        (folder / library.name).symlink_to(library)
    source = """
        extern "C" void standin_register_plugin(char const*);
        extern "C" bool initLibNvInferPlugins(void* logger, char const*) {
            return standin_register_plugin("Twist"), logger;
        }"""
    compile_library(source, folder / f"libnvinfer_plugin.so.{line}")
    script = ATTEMPT + 'run(trtcy.load("model.onnx", cache=False))'
    library = str(folder / "tensorrt.so")
    assert processes.run(script, folder, TRTCY_LIBRARY=library) == (0, "True\n", "")
