# ruff: noqa: F821, F841
"""Arrays, streams and failures on a real GPU."""

import gc
import threading

import numpy as np
import pytest

from stencilgen import gtscript, program, storage
from stencilgen.cli import doctor
from stencilgen.errors import DeviceError
from tests.sdfg.stencils import F3, arrays, layered, layered_by_numpy, symbol_values

pytestmark = pytest.mark.gpu
ORIGIN = (0, 1, 0)
SPIN = 'extern "C" __global__ void spin() { for (long long t = clock64(); clock64() - t < 400000000;); }'


@pytest.fixture
def cp():
    return pytest.importorskip("cupy")


def double(src: F3, out: F3):
    with computation(PARALLEL), interval(...):
        out = 2.0 * src


def keep_busy(cp):
    """Queues a kernel that runs for a fraction of a second on the current stream."""
    cp.RawKernel(SPIN, "spin")((1,), (1,), ())


def test_storage_is_aligned_and_padded(cp):
    array = storage.ones((37, 5, 4), backend="dace:gpu", aligned_index=(3, 1, 0))
    assert isinstance(array, cp.ndarray)
    assert array[3:, 1:].data.ptr % 128 == array.strides[1] % 128 == 0
    assert array.strides[0] == 8
    assert float(array.sum()) == 37 * 5 * 4


def test_arrays_on_the_wrong_side_are_refused(cp):
    host, device = np.ones((2, 2, 2)), cp.zeros((2, 2, 2))
    with pytest.raises(TypeError, match="'src' is in CPU memory"):
        gtscript.stencil("dace:gpu", double)(host, device)
    with pytest.raises(TypeError, match="'src' is in GPU memory"):
        gtscript.stencil("dace:cpu", double)(device, host)
    assert (host == 1).all() and not device.any()


def test_a_repeated_call_is_checked_again(cp):
    @gtscript.stencil(backend="dace:gpu")
    def scale(src: F3, out: F3, factor: float, count: np.int8):
        with computation(PARALLEL), interval(...):
            out = factor * src + count

    frozen = scale.freeze(origin={"src": (0, 0, 0), "out": (0, 0, 0)}, domain=(2, 2, 2))
    src, out = cp.ones((2, 2, 2)), cp.zeros((2, 2, 2))
    for factor, count in [(2.0, 1), (3.0, 1), (3.0, 5)]:
        frozen(src=src, out=out, factor=factor, count=count)
        assert (out == factor + count).all()
    with pytest.raises(ValueError, match="does not fit"):
        frozen(src=src, out=out, factor=1.0, count=300)
    with pytest.raises(TypeError, match="dtype of field 'src'"):
        frozen(src=src.view(np.int64), out=out, factor=1.0, count=1)
    assert (out == 8).all()


class Exposed:
    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes


@pytest.mark.gpu(real=True)
def test_the_cuda_array_interface_and_its_stream(cp):
    stencil = gtscript.stencil("dace:gpu", double, device_sync=False)
    src, out = cp.zeros((8, 8, 8)), cp.zeros((8, 8, 8))
    stencil(src, out)
    cp.cuda.Device().synchronize()
    with cp.cuda.Stream(non_blocking=True) as producer:
        keep_busy(cp)
        src.fill(3.0)
    with cp.cuda.Stream(non_blocking=True):
        stencil(Exposed(src, stream=producer.ptr), Exposed(out, stream=producer.ptr))
    with producer:
        assert (out == 6).all()
    with pytest.raises(ValueError, match="'out' is read-only"):
        stencil(src, Exposed(out, data=(out.data.ptr, True)))


class Exported:
    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize("is_program", [False, True])
@pytest.mark.gpu(real=True)
def test_a_producer_with_an_unknown_stream_finds_the_result(cp, is_program):
    stencil = gtscript.stencil("dace:gpu", double, device_sync=False)
    call = program(lambda src, out: stencil(src, out)) if is_program else stencil
    src, out = cp.ones((8, 8, 8)), cp.zeros((8, 8, 8))
    call(src, Exported(out))
    src.fill(3.0)
    cp.cuda.Device().synchronize()
    with cp.cuda.Stream(non_blocking=True) as stream:
        keep_busy(cp)
        call(src, Exported(out))
        assert stream.done
    assert (out == 6).all()
    with pytest.raises(ValueError, match="'out' is read-only"):
        call(src, Exposed(out, data=(out.data.ptr, True)))


@pytest.mark.gpu(real=True)
def test_doctor_runs_a_kernel(cp):
    assert f"sm_{cp.cuda.Device().compute_capability}" in doctor._check_gpu()


@pytest.mark.gpu(real=True)
def test_pytorch_tensors_and_their_stream(cp):
    torch = pytest.importorskip("torch")
    stencil = gtscript.stencil("dace:gpu", double, device_sync=False)
    src, out = (torch.zeros((8, 8, 8), dtype=torch.float64, device="cuda") for _ in range(2))
    stencil(src, out)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), cp.cuda.Stream(non_blocking=True):
        torch.cuda._sleep(400_000_000)
        src.fill_(3.0)
        keep_busy(cp)
        stencil(src, out)
        assert bool((out == 6).all())
    with pytest.raises(TypeError, match="'src' does not share its memory"):
        stencil(src.requires_grad_(), out)


@pytest.mark.parametrize("waits", [True, False])
@pytest.mark.gpu(real=True)
def test_work_goes_on_the_current_stream(cp, waits):
    stencil = gtscript.stencil("dace:gpu", double, device_sync=waits)
    src, out = cp.zeros((8, 8, 8)), cp.zeros((8, 8, 8))
    stencil(src, out)
    cp.cuda.Device().synchronize()
    with cp.cuda.Stream(non_blocking=True) as stream:
        keep_busy(cp)
        src.fill(3.0)
        stencil(src, out)
        assert stream.done == waits
        assert (out == 6).all()


@pytest.mark.gpu(real=True)
def test_scratch_is_safe_across_streams_and_is_given_back(cp):
    """On 400 levels the columns no longer fit on chip."""
    stencil = gtscript.stencil("dace:gpu", layered, device_sync=False)
    src, out = arrays((70, 50, 400))
    inputs, outputs = [cp.asarray(n * src) for n in range(1, 5)], [cp.asarray(out) for _ in range(4)]
    cp.cuda.Device().synchronize()
    gc.collect()
    before = cp.get_default_memory_pool().used_bytes()

    def work(n):
        with cp.cuda.Stream(non_blocking=True) as stream:
            for _ in range(5):
                stencil(inputs[n], outputs[n], 1.0, origin=ORIGIN)
            stream.synchronize()

    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert cp.get_default_memory_pool().used_bytes() == before
    for n, result in enumerate(outputs, 1):
        np.testing.assert_allclose(result.get(), layered_by_numpy(src, out, n), rtol=1e-9, atol=1e-7)


@pytest.mark.gpu(real=True)
def test_running_out_of_memory_is_an_exception(cp):
    stencil = gtscript.stencil("dace:gpu", layered)
    src, out = map(cp.asarray, arrays((70, 50, 400)))
    pool = cp.cuda.MemoryPool()
    pool.set_limit(size=1024)
    with cp.cuda.using_allocator(pool.malloc), pytest.raises(DeviceError, match="out of GPU memory"):
        stencil(src, out, 1.0, origin=ORIGIN)
    assert (out == -7).all()
    with pytest.raises(DeviceError, match="out of GPU memory"):
        storage.empty((2**16, 2**16, 2**8), backend="dace:gpu")


def test_a_failed_launch_is_an_exception(cp, monkeypatch):
    monkeypatch.setattr(
        "stencilgen.runtime.runners.gpu._DEFAULT_SHARED_BYTES", 2**30
    )  # so that none is asked for
    src, out = map(cp.asarray, arrays((70, 50, 80)))
    with pytest.raises(DeviceError, match=r"CUDA failed while running `layered`.*INVALID_VALUE"):
        gtscript.stencil("dace:gpu", layered)(src, out, 1.0, origin=ORIGIN)


@pytest.mark.gpu(real=True)
def test_arrays_past_2_to_the_31_elements(cp):
    if cp.cuda.Device().mem_info[0] < 12e9:
        pytest.skip("needs 12 GB on the GPU")

    @gtscript.stencil(backend="dace:gpu")
    def climb(src: gtscript.Field[np.int8], out: gtscript.Field[np.int8]):
        with computation(PARALLEL), interval(...):
            out = src[1, 0, 0] + K

    src, out = (storage.ones((4096, 4096, 140), np.int8, backend="dace:gpu") for _ in range(2))
    src[-1, -1, -1] = 5
    climb(src[:8, :8, :8], out[:8, :8, :8])
    climb(src, out)
    for k in (0, 127, 128, 138):
        assert (out[:-1, :, k] == np.int64(k + 1).astype(np.int8)).all()
    assert out[-2, -1, -1] == np.int64(144).astype(np.int8)


@pytest.mark.gpu(real=True)
def test_dace_alone_runs_the_graph(cp, tmp_path):
    import dace

    frozen = gtscript.stencil("dace:gpu", layered).freeze(
        origin={"src": ORIGIN, "out": ORIGIN}, domain=(8, 6, 5)
    )
    frozen.to_sdfg().save(str(tmp_path / "saved.sdfg"))
    sdfg = dace.SDFG.from_file(str(tmp_path / "saved.sdfg"))
    sdfg.build_folder = str(tmp_path / "build")
    expected, (src, out) = layered_by_numpy(*arrays(), 2.0), map(cp.asarray, arrays())
    sdfg(src=src, out=out, scale=2.0, **symbol_values(sdfg, src=src, out=out))
    np.testing.assert_allclose(out.get(), expected, rtol=1e-12)
