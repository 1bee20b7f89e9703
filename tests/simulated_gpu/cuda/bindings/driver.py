"""Stands in for the graphs of NVIDIA's bindings."""

from types import SimpleNamespace

from cupy import cuda

CUDA_KERNEL_NODE_PARAMS = SimpleNamespace


def _bound(node):
    return cuda.bind(node.func, node.gridDimX, node.blockDimX, node.sharedMemBytes, node.kernelParams)


def cuGraphCreate(flags):
    return 0, SimpleNamespace(launches=[], after=[])


def cuGraphAddKernelNode(graph, after, count, node):
    graph.launches.append(_bound(node))
    graph.after.append(set(after))
    return 0, len(graph.launches) - 1


def cuGraphInstantiate(graph, flags):
    """Orders the nodes with the last one that is ready first, so that a missing dependence shows."""
    order, waiting = {}, list(reversed(range(len(graph.launches))))
    while waiting:
        waiting.remove(ready := next(n for n in waiting if graph.after[n] <= order.keys()))
        order[ready] = graph.launches[ready]
    return 0, order


def cuGraphExecKernelNodeSetParams(instance, number, node):
    instance[number] = _bound(node)
    return (0,)


def cuGraphLaunch(instance, stream):
    for launch in instance.values():
        launch()
    return (0,)


def cuGraphDestroy(graph):
    return (0,)


cuGraphExecDestroy = cuGraphDestroy
