"""Parse a PTX module. Calls are inlined here, so nothing later knows about functions."""

import re
from dataclasses import dataclass

from .lexer import END, Tokens
from .syntax import Instruction, Kernel, Module, Name, Number, Operand, Scope, Variable, Vector, ptx_error
from .values import TYPES

MAX_NESTING = 64
MAX_INSTRUCTIONS = 1 << 20
MAX_VARIABLE_BYTES = 1 << 28

_SPACES = ("reg", "shared", "local", "global", "const", "param")
_LINKAGE = (".visible", ".extern", ".weak", ".common")
_RETURN = "<return>"  # The label that follows an inlined body.
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)", re.DOTALL)


def parse(text: str) -> Module:
    """Parse PTX, or raise `LaunchError` with the line of the first fault."""
    return _Parser(Tokens(text.removeprefix("\ufeff").rstrip("\0"))).module()


def _unquote(token: str) -> str:
    raw = _ESCAPE.sub(
        lambda match: bytes([int(match[1], 8)]) if len(match[1]) == 3 else match[1],
        token[1:-1].encode(errors="replace"),
    )
    return raw.decode(errors="replace")


@dataclass
class _Function:
    formals: list[Variable]  # Results, then parameters.
    body_position: int


class _Parser:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.result = Module()
        self.globals = Scope()
        self.functions: dict[str, _Function] = {}
        self.body: list[Instruction] = []
        self.loc: tuple[int, int, int] | None = None
        self.statements = 0

    def module(self) -> Module:
        tokens = self.tokens
        if tokens.peek() != ".version":
            raise tokens.unexpected("'.version', with which PTX starts")
        entries = []
        while tokens.peek() is not END:
            line = tokens.line
            if tokens.peek() in _LINKAGE:
                tokens.take()
            elif tokens.accept(".version"):
                tokens.number()
            elif tokens.accept(".target"):
                self.result.target = tokens.name()
                while tokens.accept(","):
                    tokens.name()
            elif tokens.accept(".address_size"):
                if tokens.integer() != 64:
                    raise ptx_error(line, "the simulator supports only .address_size 64")
            elif tokens.accept(".section"):
                tokens.take()
                tokens.skip_braces()
            elif tokens.accept(".entry"):
                kernel = Kernel(tokens.name(), self._formals(), self._directives(), [])
                if not tokens.accept(";"):
                    entries.append((kernel, tokens.position))
                    tokens.skip_braces()
            elif tokens.accept(".func"):
                self._function()
            elif not self._directive(self.globals):
                raise tokens.unexpected("a directive")
        # Bodies come last, since a function may be defined after its caller.
        for kernel, tokens.position in entries:
            self.body, self.loc = kernel.body, None
            scope = Scope(self.globals, {formal.name: formal for formal in kernel.parameters})
            self._block(scope, 0)
            self.body.append(Instruction("exit", (), None, scope, tokens.line, self.loc))
            self.result.kernels[kernel.name] = kernel
        return self.result

    def _function(self) -> None:
        tokens = self.tokens
        results, name = self._formals(), tokens.name()
        formals = results + self._formals()
        self._directives()
        if not tokens.accept(";"):
            self.functions[name] = _Function(formals, tokens.position)
            tokens.skip_braces()

    def _formals(self) -> list[Variable]:
        formals: list[Variable] = []
        if self.tokens.accept("("):
            while not self.tokens.accept(")"):
                if formals:
                    self.tokens.expect(",")
                formals.append(self._declarator(*self._specifiers()))
        return formals

    def _directives(self) -> dict[str, tuple[int, ...]]:
        tokens, found = self.tokens, {}
        while tokens.peek().startswith("."):
            if tokens.peek() == ".pragma":
                self._directive(self.globals)
                continue
            name, values = tokens.take()[1:], []
            while tokens.peek()[0].isdigit():
                values.append(tokens.integer())
                tokens.accept(",")
            found[name] = tuple(values)
        return found

    def _directive(self, scope: Scope) -> bool:
        """Parse a directive that may stand inside or outside a body, if one is next."""
        tokens, line = self.tokens, self.tokens.line
        if tokens.accept(".loc"):
            self.loc = (tokens.integer(), tokens.integer(), tokens.integer())
            if tokens.peek() == ",":
                tokens.skip_line(line)
        elif tokens.accept(".file"):
            index, parts = tokens.integer(), []
            while len(tokens.peek()) > 1 and tokens.peek()[0] == '"':
                parts.append(_unquote(tokens.take()))
            self.result.files[index] = "/".join(parts)
            tokens.skip_line(line)
        elif tokens.accept(".pragma"):
            while tokens.take() != ";":
                pass
        elif tokens.peek().startswith(".") and tokens.peek().split(".")[1] in _SPACES:
            space, type_name, align = self._specifiers()
            # A body's .param variables carry the arguments of a call, and belong to the thread.
            space = "local" if space == "param" else space
            while True:
                variable = self._declarator(space, type_name, align)
                scope.variables[variable.name] = variable
                if not tokens.accept(","):
                    break
            tokens.expect(";")
        else:
            return False
        return True

    def _specifiers(self) -> tuple[str, str, int]:
        tokens, line = self.tokens, self.tokens.line
        words: list[str] = []
        align = 1
        while tokens.peek().startswith("."):
            words += tokens.take().split(".")[1:]
            if words[-1] == "align":
                stated = tokens.integer()
                if not 0 < stated <= 1 << 16 or stated & (stated - 1):
                    raise ptx_error(line, f"alignment {stated} is not a small power of two")
                align = align if "ptr" in words else stated  # After .ptr it describes the pointee.
        types = [word for word in words if word in TYPES]
        if len(types) != 1 or words[0] not in _SPACES or {"v2", "v4"} & set(words):
            raise ptx_error(line, "a declaration needs a state space and one scalar type")
        return words[0], types[0], max(align, TYPES[types[0]].size)

    def _declarator(self, space: str, type_name: str, align: int) -> Variable:
        tokens, line = self.tokens, self.tokens.line
        element = TYPES[type_name].size
        variable = Variable(tokens.name(), space, type_name, element, align, line)
        if tokens.accept("<"):
            variable.count = tokens.integer()
            tokens.expect(">")
        while tokens.accept("["):
            variable.is_array = True
            variable.size *= 0 if tokens.peek() == "]" else tokens.integer()
            tokens.expect("]")
            if not 0 <= variable.size <= MAX_VARIABLE_BYTES:
                raise ptx_error(line, f"{variable.name} must have 0 to {MAX_VARIABLE_BYTES} bytes")
        if tokens.accept("="):
            items = tokens.vector("}").items if tokens.accept("{") else (tokens.scalar(),)
            variable.initial = tuple(item for item in items if isinstance(item, Number))
            variable.size = variable.size or element * len(items)
            if len(variable.initial) != len(items) or element * len(items) > variable.size:
                raise ptx_error(line, f"the initializer of {variable.name} must be numbers that fit in it")
        return variable

    def _block(self, scope: Scope, depth: int) -> None:
        tokens = self.tokens
        if depth > MAX_NESTING:
            raise ptx_error(tokens.line, f"braces or calls nest more than {MAX_NESTING} deep")
        tokens.expect("{")
        while not tokens.accept("}"):
            self.statements += 1
            if self.statements > MAX_INSTRUCTIONS:
                raise ptx_error(tokens.line, f"the module has more than {MAX_INSTRUCTIONS} statements")
            if tokens.peek() == "{":
                self._block(Scope(scope), depth + 1)
            elif tokens.peek(1) == ":":
                self._label(scope)
            elif not self._directive(scope) and not tokens.accept(";"):
                self._instruction(scope, depth)

    def _label(self, scope: Scope) -> None:
        tokens, line = self.tokens, self.tokens.line
        name = tokens.name()
        tokens.take()
        if name in scope.labels:
            raise ptx_error(line, f"label {name} is defined twice")
        scope.labels[name] = len(self.body)
        if tokens.accept(".branchtargets"):
            self.body.append(Instruction("branchtargets", tokens.vector(";").items, None, scope, line, None))

    def _instruction(self, scope: Scope, depth: int) -> None:
        tokens, line = self.tokens, self.tokens.line
        guard = None
        if tokens.accept("@"):
            negated = tokens.accept("!")
            guard = Name(tokens.name(), negated)
        if not tokens.peek()[0].isalpha() or tokens.peek() is END:
            raise tokens.unexpected("an instruction")
        opcode = tokens.take()
        operands: list[Operand] = []
        while not tokens.accept(";"):
            if operands and not tokens.accept(","):
                raise tokens.unexpected("',' or ';'")
            operands.append(tokens.operand())
        base = opcode.partition(".")[0]
        if base == "ret" and scope.label(_RETURN) is not None:
            opcode, operands = "bra", [Name(_RETURN)]
        instruction = Instruction(opcode, tuple(operands), guard, scope, line, self.loc)
        if base != "call" or not self._inline(instruction, depth):
            self.body.append(instruction)

    def _inline(self, call: Instruction, depth: int) -> bool:
        """Parse the callee's body again here, with its formals bound to the caller's variables."""
        names = [operand.text for operand in call.operands if isinstance(operand, Name)]
        if len(names) != 1 or names[0] not in self.functions or call.guard:
            return False
        function = self.functions[names[0]]
        actuals = [item for operand in call.operands if isinstance(operand, Vector) for item in operand.items]
        found = [call.scope.variable(item.text) for item in actuals if isinstance(item, Name)]
        bound = [variable for variable in found if variable and variable.space == "local"]
        if not len(bound) == len(actuals) == len(function.formals):
            raise ptx_error(call.line, f"{names[0]} takes {len(function.formals)} .param variables")
        variables = {formal.name: actual for formal, actual in zip(function.formals, bound, strict=True)}
        scope = Scope(self.globals, variables, {_RETURN: 0})
        resume, self.tokens.position = self.tokens.position, function.body_position
        self._block(scope, depth + 1)
        scope.labels[_RETURN] = len(self.body)
        self.tokens.position, self.loc = resume, call.loc
        return True
