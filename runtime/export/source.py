"""The C that a manifest turns into: a function for each variant, and the four that the header declares."""

import re
from collections.abc import Iterable, Iterator
from importlib import resources

from mlsysc.runtime import manifest as m
from mlsysc.runtime.export.header import header, identifier, results, signatures
from mlsysc.runtime.export.syntax import array, expression, quote
from mlsysc.runtime.workspace import lifetimes

_BYTES_PER_LINE = 24


def source(manifest: m.Manifest, cubin: bytes, prefix: str) -> str:
    """It repeats the header's text, so that it builds under any file name and with no include path."""
    declared = signatures(manifest, prefix)
    launches = [launch for variant in manifest.variants for launch in variant.launches]
    constants = [value for value in manifest.values if value.data]
    parts = [
        header(manifest, prefix),
        _constants(manifest, len(launches)),
        resources.files(__package__).joinpath("support.c").read_text("ascii"),
        f"struct {prefix}_program {{ struct module module; }};\n",
        _tables(launches, cubin),
        _lifetimes(manifest),
        *(_bytes(f"constant{value.index}", value.data) for value in constants),
        _function("static mlsysc_status derive_shapes(struct call *c)", _derive_shapes(manifest)),
        *_variants(manifest),
        _function(
            declared["create"],
            [
                "*program = calloc(1, sizeof **program);",
                'if (!*program) return failure(CUDA_ERROR_OUT_OF_MEMORY, "out of host memory");',
                "mlsysc_status status = load_module(&(*program)->module, cubin, kernel_table);",
                *(
                    f"if (!status.code) status = upload(&(*program)->module.constants[{value.index}], "
                    f"constant{value.index}, {len(value.data)});"
                    for value in constants
                ),
                f"if (status.code) {prefix}_destroy(*program), *program = NULL;",
            ],
            result="status",
        ),
        _function(declared["sizes"], _sizes(manifest)),
        _function(declared["run"], _run(manifest), result="refuse_layout()"),
        _function(
            declared["destroy"],
            [
                "CUlibrary library = program ? program->module.library : NULL;",
                *(f"if (program) release(program->module.constants[{value.index}]);" for value in constants),
                "free(program);",
                "if (library) DRIVER(cuLibraryUnload, library);",
            ],
        ),
    ]
    return "\n".join(parts)


def _function(signature: str, lines: Iterable[str], result: str = "success()") -> str:
    return f"{signature} {{\n" + "".join(f"  {line}\n" for line in (*lines, f"return {result};")) + "}\n"


def _constants(manifest: m.Manifest, launches: int) -> str:
    digits, suffix = re.findall(r"([0-9]+)([a-z]?)", manifest.target)[0]
    numbers = {
        "VALUES": len(manifest.values),
        "KERNELS": launches,
        "MAX_RANK": max((len(value.shape) for value in manifest.values), default=0),
        "MAX_EXTENT": m.MAX_EXTENT,
        "ALIGNMENT": m.ALIGNMENT,
        "TARGET": int(digits),
        "TARGET_IS_EXACT": int(suffix == "a"),
        "PTXAS_MAJOR": (manifest.ptxas_version or (0,))[0],
    }
    lines = "".join(f"  {name} = {number},\n" for name, number in numbers.items())
    return f"enum {{\n{lines}}};\nstatic const char target_name[] = {quote(manifest.target)};\n"


def _tables(launches: list[m.Launch], cubin: bytes) -> str:
    def info(launch: m.Launch) -> str:
        shapes = (f"{{{', '.join(map(str, shape))}}}" for shape in (launch.block, launch.cluster))
        return f"{quote(launch.kernel)}, {', '.join(shapes)}, {launch.shared_bytes}, {int(launch.overlap)}"

    kernels = "".join(f"  {{{info(launch)}}},\n" for launch in launches)
    table = f"static const struct kernel_info kernel_table[] = {{\n{kernels}  {{0}},\n}};\n\n"
    return table + _bytes("cubin", cubin)


def _bytes(name: str, data: bytes) -> str:
    rows = (data[start : start + _BYTES_PER_LINE] for start in range(0, len(data), _BYTES_PER_LINE))
    lines = "".join(f"  {','.join(map(str, row))},\n" for row in rows)
    return f"static const _Alignas(16) unsigned char {name}[] = {{\n{lines}}};\n"


def _lifetimes(manifest: m.Manifest) -> str:
    rows = "".join(
        f"  {{{index}, {life.start}, {life.stop}}},\n" for index, life in lifetimes(manifest).items()
    )
    return f"static const struct lifetime lifetimes[] = {{\n{rows}  {{0}},\n}};\n"


def _derive_shapes(manifest: m.Manifest) -> Iterator[str]:
    for value in manifest.arguments:
        for axis, extent in enumerate(value.shape):
            if isinstance(extent, int):
                yield f"TRY(expect_extent(&c->values[{value.index}], {axis}, {extent}));"
    for requirement in manifest.requires:
        numbers = {f"{{{position}}}": expr for position, expr in enumerate(requirement.values)}
        pieces = re.split(r"(\{[0-9]+\})", requirement.message)
        text = "".join("%lld" if piece in numbers else piece.replace("%", "%%") for piece in pieces)
        shown = "".join(f", (long long){expression(numbers[piece])}" for piece in pieces if piece in numbers)
        yield f"if (!{expression(requirement.condition)})"
        yield f"  return REFUSE({quote(text or 'wrong sizes')}{shown});"
    for value in manifest.values[len(manifest.arguments) :]:
        yield f"TRY(set_shape(&c->values[{value.index}], {array(value.shape)}));"
    yield "TRY(check_defined(c));"


def _bind_arguments(manifest: m.Manifest) -> Iterator[str]:
    yield 'if (!program) return REFUSE("the program is NULL");'
    yield "struct call call = {.sms = program->module.sms}, *c = &call;"
    for value in manifest.values:
        is_workspace = value.kind == "workspace"
        name = quote(
            f"the {value.kind}" if is_workspace or value.kind == "constant" else identifier(manifest, value)
        )
        fields = f".name = {name}, .rank = {len(value.shape)}, .size = {value.dtype.size}"
        if value.kind == "constant":
            fields += f", .data = program->module.constants[{value.index}]"
        if value.kind == "scalar" and value.dtype.is_integer:
            fields += f", .number = {identifier(manifest, value)}"
        yield f"c->values[{value.index}] = (struct value){{{fields}{', .is_workspace = 1' * is_workspace}}};"
    for value in manifest.arguments:
        if value.kind == "argument":
            yield f"TRY(bind_argument(&c->values[{value.index}], &{identifier(manifest, value)}));"
        else:
            yield f"c->values[{value.index}].scalar = &{identifier(manifest, value)};"
    yield "TRY(derive_shapes(c));"


def _sizes(manifest: m.Manifest) -> Iterator[str]:
    yield from _bind_arguments(manifest)
    for value in results(manifest):
        yield f"copy_shape({identifier(manifest, value)}_shape, &c->values[{value.index}]);"
    yield "if (workspace_bytes) *workspace_bytes = place_workspace(c, lifetimes, 0);"


def _run(manifest: m.Manifest) -> Iterator[str]:
    yield from _bind_arguments(manifest)
    for value in results(manifest):
        name = identifier(manifest, value)
        yield f"TRY(bind_result(&c->values[{value.index}], &{name}, {int(value.clear)}));"
    yield "TRY(bind_workspace(c, lifetimes, workspace, workspace_bytes));"
    arrays = [value for value in manifest.values if value.kind not in ("scalar", "constant")]
    for position, value in enumerate(arrays):
        yield f"TRY(check_memory(&c->values[{value.index}], {int(value.written)}));"
        for other in arrays[:position]:
            if (value.written or other.written) and not value.kind == other.kind == "workspace":
                may_alias = other.index in value.may_alias or value.index in other.may_alias
                pair = f"&c->values[{value.index}], &c->values[{other.index}]"
                yield f"TRY(check_apart({pair}, {int(may_alias and not value.clear)}));"
    for number, variant in enumerate(manifest.variants):
        yield f"if ({expression(variant.guard)}) return variant{number}(c, program->module.kernels, stream);"
    yield "TRY(check_defined(c));"


def _variants(manifest: m.Manifest) -> Iterator[str]:
    kernel = 0
    for number, variant in enumerate(manifest.variants):
        lines = [f"/* {quote(variant.name)} */", "(void)kernels, (void)stream;", "TRY(check_defined(c));"]
        lines += [f"TRY(clear(&c->values[{x.index}], stream));" for x in manifest.values if x.clear]
        for launch in variant.launches:
            lines += ["{", *(f"  {line}" for line in _launch(manifest, launch, kernel)), "}"]
            kernel += 1
        params = "struct call *c, const struct kernel *kernels, CUstream stream"
        yield _function(f"static mlsysc_status variant{number}({params})", lines)


def _launch(manifest: m.Manifest, launch: m.Launch, kernel: int) -> Iterator[str]:
    yield f"const struct kernel *k = &kernels[{kernel}];"
    yield f"const int64_t *grid = {array(launch.grid)};"
    yield "if (grid[0] && grid[1] && grid[2]) {"
    addresses = []
    for number, param in enumerate(launch.params):
        if isinstance(param, m.ScalarParam):
            addresses.append(f"c->values[{param.value}].scalar")
        else:
            yield from (f"  {line}" for line in _param(manifest, param, f"p{number}"))
            addresses.append(f"&p{number}")
    yield f"  void *params[] = {{{', '.join([*addresses, 'NULL'])}}};"
    yield "  TRY(launch(c, k, grid, params, stream));"
    yield "}"
    yield "TRY(check_defined(c));"


def _param(
    manifest: m.Manifest, param: m.PointerParam | m.IntegerParam | m.TensorMapParam, name: str
) -> list[str]:
    if isinstance(param, m.IntegerParam):
        if param.bits == 32:
            return [f"int32_t {name};", f"TRY(narrow(&{name}, {expression(param.expr)}));"]
        return [f"int64_t {name} = {expression(param.expr)};"]
    address = f"address_in(&c->values[{param.value}], {expression(param.offset)})"
    if isinstance(param, m.PointerParam):
        return [f"CUdeviceptr {name} = {address};"]
    dtype = manifest.values[param.value].dtype
    mode = param.im2col
    corners = array((*mode.lower, *mode.upper, *mode.steps)) if mode else "NULL"
    return [
        f"CUtensorMap {name};",
        f"TRY(encode(&{name}, {address}, {dtype.size}, {len(param.box)},",
        *(f"           {array(exprs)}," for exprs in (param.shape, param.strides, param.box)),
        f"           {corners}, {', '.join(param.driver_names(dtype))}));",
    ]
