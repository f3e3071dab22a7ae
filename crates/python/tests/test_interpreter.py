"""`inferrite.Interpreter` beside LiteRT's: one program, with either import, must see the same."""

import gc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import inferrite
import numpy as np
import pytest
from inferrite import Interpreter, load_delegate
from samples import LISTENER
from test_processes import succeeds

# LiteRT has no wheel for some of the systems that this package is built for.
litert = pytest.importorskip("ai_edge_litert.interpreter")
models = pytest.importorskip("tflite_samples")

IMAGE = (np.arange(16, dtype=np.int8) % 5).reshape(1, 4, 4, 1)
ONE = np.ones(1, np.float32)
# The tensors of `models.convolution`.
KERNEL, OUTPUT, INPUT, INTERMEDIATE = 0, 2, 3, 4


def comparable(value: Any) -> Any:
    """A value that equals another only if their types, the types of their arrays and their orders do too."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist()
    if isinstance(value, dict):
        return [(key, comparable(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [comparable(item) for item in value]
    return type(value), value


def assert_same(model: bytes, program: Callable[[Any], Iterator[Any]]) -> None:
    """Runs a program on each interpreter, and compares all that it yields."""
    ours, theirs = (
        [comparable(seen) for seen in program(module.Interpreter(model_content=model))]
        for module in (inferrite, litert)
    )
    assert ours and ours == theirs


def run(interpreter: Any, *inputs: Any) -> list[Any]:
    for details, value in zip(interpreter.get_input_details(), inputs, strict=False):
        interpreter.set_tensor(details["index"], value)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def ports(interpreter: Any) -> tuple[Any, Any]:
    return interpreter.get_input_details(), interpreter.get_output_details()


def ready(model: bytes, **arguments: Any) -> Interpreter:
    interpreter = Interpreter(model_content=model, **arguments)
    interpreter.allocate_tensors()
    return interpreter


@pytest.mark.parametrize("name", ["convolution", "arithmetic", "where", "sparse", "recurrent", "counter"])
def test_details(name: str) -> None:
    def program(interpreter: Any) -> Iterator[Any]:
        yield interpreter.get_signature_list()
        yield [interpreter.get_tensor_details(index) for index in range(interpreter.num_subgraphs())]
        yield ports(interpreter)
        interpreter.allocate_tensors()
        yield ports(interpreter)

    assert_same(getattr(models, name)(), program)


def test_copies_and_views() -> None:
    def program(interpreter: Any) -> Iterator[Any]:
        interpreter.allocate_tensors()
        image, real = interpreter.tensor(INPUT), interpreter.tensor(OUTPUT)
        first = run(interpreter, IMAGE)
        yield run(interpreter, IMAGE.transpose(0, 2, 1, 3))
        image()[0][:, :] = 2
        # With nothing resized, this keeps what the tensors hold.
        interpreter.allocate_tensors()
        yield interpreter.get_tensor(np.int32(INPUT))
        interpreter.invoke()
        yield real().copy(), first, np.shares_memory(real(), real()), interpreter.get_tensor(KERNEL)

    assert_same(models.convolution(), program)


def test_a_fixed_image_can_be_resized() -> None:
    def program(interpreter: Any) -> Iterator[Any]:
        view = interpreter.tensor(INPUT)
        for shape in [(1, 5, 7, 1), (2, 3, 3, 1), (1, 4, 4, 1)]:
            interpreter.resize_tensor_input(INPUT, shape)
            yield ports(interpreter)
            interpreter.allocate_tensors()
            yield ports(interpreter), view().shape, run(interpreter, np.resize(IMAGE, shape))

    assert_same(models.convolution(), program)


def test_strict_resizing_and_resizing_of_outputs() -> None:
    def program(interpreter: Any) -> Iterator[Any]:
        for details in interpreter.get_input_details() + interpreter.get_output_details():
            interpreter.resize_tensor_input(details["index"], np.array([3, 2]), strict=True)
        interpreter.allocate_tensors()
        yield ports(interpreter), run(interpreter, np.ones((3, 2), "f4"), np.eye(3, 2, dtype="f4"))

    assert_same(models.arithmetic(), program)


def test_an_output_whose_shape_depends_on_contents() -> None:
    def program(interpreter: Any) -> Iterator[Any]:
        interpreter.allocate_tensors()
        for mask in [[True, False, True, True], [False, True, False, False]]:
            yield run(interpreter, mask), ports(interpreter)

    assert_same(models.where(), program)


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize(
    ("source", "target"),
    [("complex64", "float32"), ("float32", "complex64"), ("int64", "float16"), ("uint8", "bool")],
)
def test_types_and_scalars(source: str, target: str, shape: tuple[int, ...]) -> None:
    def program(interpreter: Any) -> Iterator[Any]:
        interpreter.allocate_tensors()
        value = np.full(shape, 3 + 2j if source == "complex64" else 3, source)
        yield ports(interpreter), [np.asarray(output) for output in run(interpreter, value)]

    assert_same(models.cast(source, target, shape), program)


@pytest.mark.parametrize("with_resource", [False, True])
def test_variable_tensors_last_until_a_reset_or_a_new_shape(with_resource: bool) -> None:
    def program(interpreter: Any) -> Iterator[Any]:
        def resize() -> None:
            interpreter.resize_tensor_input(interpreter.get_input_details()[1]["index"], [3])
            interpreter.allocate_tensors()

        allocate = interpreter.allocate_tensors
        for step in [allocate, allocate, interpreter.reset_all_variables, allocate, resize, resize]:
            step()
            yield run(interpreter, ONE[None])[0]

    assert_same(models.recurrent(with_resource), program)


def test_resource_variables_outlast_a_reset_and_are_those_of_the_signature() -> None:
    def program(interpreter: Any) -> Iterator[Any]:
        yield interpreter.get_signature_runner("peek")(x=ONE)
        interpreter.allocate_tensors()
        yield run(interpreter, ONE)
        interpreter.reset_all_variables()
        yield run(interpreter, ONE)
        for key in ["add", "other", "add"]:
            yield interpreter.get_signature_runner(key)(x=ONE)

    assert_same(models.counter(), program)


@pytest.mark.parametrize("keys", [["peek", "add", "peek", "other", "add", "peek"], ["add", "add", "peek"]])
def test_signatures_share_resource_variables(keys: list[str]) -> None:
    def program(interpreter: Any) -> Iterator[Any]:
        for key in keys:
            yield interpreter.get_signature_runner(key)(x=ONE)

    assert_same(models.counter(), program)


def test_a_signature_gets_the_first_value_that_only_another_gives() -> None:
    def program(interpreter: Any) -> Iterator[Any]:
        for key in ["other", "peek", "add", "peek"]:
            yield interpreter.get_signature_runner(key)(x=ONE)

    assert_same(models.counter(initializing=["add", "other"]), program)


def test_a_converted_model_with_shared_weights_and_variables() -> None:
    ours, theirs = Interpreter(LISTENER), litert.Interpreter(str(LISTENER))
    random = np.random.default_rng(0)
    for key in random.choice(["feed", "read", "store"], 30).tolist():
        x = random.standard_normal((1, 48), np.float32)
        [found], [expected] = (it.get_signature_runner(key)(x=x).values() for it in (ours, theirs))
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_signature_runs_although_the_first_subgraph_cannot() -> None:
    interpreter = Interpreter(model_content=models.counter(unknown="add"))
    with pytest.raises(RuntimeError, match="Unheard"):
        interpreter.get_signature_runner("add")(x=ONE)
    for key in ["peek", "other"]:
        assert interpreter.get_signature_runner(key)(x=ONE)["y"].tolist() == [11]
    with pytest.raises(RuntimeError, match="Unheard"):
        interpreter.allocate_tensors()


def test_signature_runners_resize_and_give_new_arrays() -> None:
    def program(interpreter: Any) -> Iterator[Any]:
        results: list[Any] = []
        for key, rows in [("divide", 3), ("subtract", 2), ("divide", 1), ("divide", 1)]:
            runner = interpreter.get_signature_runner(key)
            left = np.full((rows, 2), len(results) + 1, "f4")
            results.append(runner(right=np.full((rows, 2), 4, "f4"), left=left))
            yield runner.get_input_details(), runner.get_output_details(), ports(interpreter)
        yield results

    assert_same(models.arithmetic(), program)


def invoke_beside_a_view(interpreter: Any) -> None:
    row = interpreter.tensor(INPUT)()[0, 1:]
    interpreter.invoke()
    del row


def after_resizing(shape: list[int], call: str, *arguments: Any) -> Callable[[Any], None]:
    def mistake(interpreter: Any) -> None:
        interpreter.resize_tensor_input(INPUT, shape)
        getattr(interpreter, call)(*arguments)

    return mistake


def assert_same_exception(mistake: Callable[[Any], object], message: str) -> None:
    """`mistake` is given the module."""
    with pytest.raises((ValueError, RuntimeError, TypeError)) as theirs:
        mistake(litert)
    with pytest.raises(theirs.type, match=message):
        mistake(inferrite.interpreter)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda it: it.set_tensor(INPUT, IMAGE.astype("f4")), "type int8, found float32"),
        (lambda it: it.set_tensor(INPUT, IMAGE.tolist()), "found int64"),
        (lambda it: it.set_tensor(INPUT, IMAGE[0]), r"'image'.*found \[4, 4, 1\]"),
        (lambda it: it.set_tensor(INPUT, IMAGE[:, :1]), "expected the shape"),
        (lambda it: it.set_tensor(-1, IMAGE), "no tensor -1"),
        (lambda it: it.set_tensor("image", IMAGE), "integer"),
        (lambda it: it.get_tensor(99), "no tensor 99"),
        (lambda it: it.get_tensor(INPUT, 1), "no subgraph 1"),
        (lambda it: it.get_tensor_details(1), "no subgraph 1"),
        (lambda it: it.tensor(99)(), "no tensor 99"),
        (lambda it: it.resize_tensor_input(INPUT, [2, 4, 4, 1], strict=True), "strict"),
        (lambda it: it.resize_tensor_input(INPUT, [1, 4, 4], strict=True), "strict"),
        (lambda it: it.resize_tensor_input(INPUT, [-1, 4, 4, 1]), "negative"),
        (lambda it: it.resize_tensor_input(INPUT, [[1]]), "list of sizes"),
        (lambda it: it.resize_tensor_input(KERNEL, [1]), "weights"),
        (lambda it: it.resize_tensor_input(99, [1]), "no tensor 99"),
        (lambda it: it.get_signature_runner(), "signature_key"),
        (lambda it: it.get_signature_runner("absent"), "absent"),
        (after_resizing([1, 5, 5, 1], "invoke"), "allocate_tensors"),
        (after_resizing([1, 5, 5, 1], "set_tensor", INPUT, np.ones((1, 5, 5, 1), "i1")), "allocate_tensors"),
        (after_resizing([16], "allocate_tensors"), "CONV_2D"),
        (invoke_beside_a_view, "still refers"),
    ],
)
def test_mistakes_with_tensors(mistake: Callable[[Any], object], message: str) -> None:
    def program(module: Any) -> None:
        interpreter = module.Interpreter(model_content=models.convolution())
        interpreter.allocate_tensors()
        mistake(interpreter)

    assert_same_exception(program, message)


def made(module: Any, name: str) -> Any:
    return module.Interpreter(model_content=getattr(models, name)())


def gather_beyond_the_end(module: Any) -> None:
    interpreter = made(module, "gather")
    interpreter.allocate_tensors()
    run(interpreter, np.array([2], np.int32))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda module: module.Interpreter(), "model_path or model_content"),
        (lambda module: module.Interpreter("a.tflite", b"a"), "model_path or model_content"),
        (lambda module: module.Interpreter("absent.tflite"), "absent.tflite"),
        (lambda module: module.Interpreter(model_content=b"no model at all"), "not a TFLite model"),
        (lambda module: module.Interpreter(model_content=models.where()[:99]), "damaged"),
        (lambda module: module.Interpreter(model_content="text"), "bytes"),
        (lambda module: module.Interpreter(model_content=models.where(), num_threads=0), "num_threads"),
        (lambda module: made(module, "convolution").invoke(), "allocate_tensors"),
        (lambda module: made(module, "convolution").set_tensor(INPUT, IMAGE), "allocate_tensors"),
        (lambda module: made(module, "convolution").get_tensor(OUTPUT), "allocate_tensors"),
        (lambda module: made(module, "unknown_operator").allocate_tensors(), "Unheard"),
        (lambda module: made(module, "arithmetic").get_signature_runner(), "divide"),
        (lambda module: made(module, "counter").get_signature_runner("add")(), r"\['x'\]"),
        (lambda module: made(module, "counter").get_signature_runner("add")(z=ONE), r"\['z'\]"),
        (lambda module: made(module, "counter").get_signature_runner("add")(x=np.ones(1)), "float64"),
        (gather_beyond_the_end, "index 2"),
    ],
)
def test_mistakes_with_models(mistake: Callable[[Any], object], message: str) -> None:
    assert_same_exception(mistake, message)


def test_what_only_litert_can_do_is_refused() -> None:
    interpreter = ready(models.convolution())
    with pytest.raises(ValueError, match="'sums'.*no input, output or constant"):
        interpreter.get_tensor(INTERMEDIATE)
    with pytest.raises(ValueError, match="constant"):
        interpreter.set_tensor(KERNEL, interpreter.get_tensor(KERNEL))
    assert not interpreter.tensor(KERNEL)().flags.writeable
    with pytest.raises(ValueError, match="sparse"):
        ready(models.sparse()).get_tensor(0)
    with pytest.raises(ValueError, match="intermediate"):
        ready(models.convolution(), experimental_preserve_all_tensors=True)


def test_a_file_is_needed_only_at_first_and_a_view_outlives_its_interpreter(tmp_path: Path) -> None:
    path = tmp_path / "model.tflite"
    path.write_bytes(models.convolution())
    interpreter = Interpreter(model_path=path)
    path.unlink()
    interpreter.allocate_tensors()
    [expected] = run(interpreter, IMAGE)
    view = interpreter.tensor(OUTPUT)()
    del interpreter
    gc.collect()
    assert view.tolist() == expected.tolist()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_can_go_on() -> None:
    interpreter = ready(models.convolution(), num_threads=2)
    [expected] = run(interpreter, IMAGE)

    def child() -> None:
        interpreter.tensor(OUTPUT)().fill(0)
        assert run(interpreter)[0].tolist() == expected.tolist()

    assert succeeds("fork", child)


def engine_of(options: dict[str, object] | None, **arguments: Any) -> tuple[list[str], int]:
    """The backends and threads that an interpreter has run on. LiteRT's calls have no way to ask."""
    delegates = None if options is None else [load_delegate("/usr/lib/libarmnnDelegate.so.29", options)]
    interpreter = ready(models.convolution(), experimental_delegates=delegates, **arguments)
    assert run(interpreter, IMAGE)[0].tolist() == run(ready(models.convolution()), IMAGE)[0].tolist()
    engine = interpreter._main._engine()
    return engine.backends, engine.threads


def test_threads_and_a_delegates_options_reach_the_engine() -> None:
    default = ["simd", "reference"]
    assert engine_of(None) == (default, 1)
    assert engine_of(None, num_threads=3) == (default, 3)
    reference = inferrite.OpResolverType.BUILTIN_REF
    assert engine_of(None, experimental_op_resolver_type=reference) == (["reference"], 1)
    assert engine_of({"backends": "CpuAcc", "logging-severity": "info"}, num_threads=3) == (default, 3)
    assert engine_of({"backends": "CpuRef", "number-of-threads": 4}, num_threads=3) == (["reference"], 4)
    assert engine_of({"backends": "CpuAcc", "disable-tflite-runtime-fallback": True})[0] == ["simd"]


def test_opencl_is_chosen_by_arm_nns_name() -> None:
    assert engine_of({"backends": "GpuAcc,CpuAcc"})[0] == ["opencl", "simd", "reference"]


def test_no_delegate_or_option_is_ignored() -> None:
    with pytest.raises(ValueError, match="libedgetpu.so.1"):
        load_delegate("libedgetpu.so.1")
    with pytest.raises(ValueError, match="no-such-option"):
        load_delegate("libinferrite_delegate.so", {"no-such-option": 1})
    with pytest.raises(ValueError, match="EthosNAcc"):
        load_delegate("libarmnnDelegate.so", {"backends": "EthosNAcc"})
    for delegates in [[object()], [load_delegate("libarmnnDelegate.so")] * 2]:
        with pytest.raises(ValueError, match="one delegate"):
            ready(models.convolution(), experimental_delegates=delegates)
