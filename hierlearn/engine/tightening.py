"""Makes a stage's instructions fewer, and its registers few enough for the fastest cache.

In the assembler's code, each register is written once. Nothing here changes what it computes.
"""

from collections import Counter

from hierlearn.engine import instructions as ins

type Line = tuple[int, ...]

WITH_ADDITION = {
    ins.GATHER: ins.GATHER_ADD,
    ins.SCALE: ins.SCALE_ADD,
    ins.MULTIPLY: ins.MULTIPLY_ADD,
    ins.CHAIN: ins.CHAIN_ADD,
}


def _fields_read(op: int) -> tuple[int, ...]:
    """The fields of an instruction that name the registers that it reads."""
    if op in ins.STORES:
        return (1,)
    if op in (ins.SELECT, ins.MULTIPLY_ADD, ins.CHAIN_ADD):
        return (2, 3, 4)
    if op in (ins.GATHER_ADD, ins.SCALE_ADD):
        return (4,) if op == ins.GATHER_ADD else (2, 4)
    if op < ins.AFFINE:
        return ()
    return (2,) if op <= ins.SCALE or op >= ins.EXP else (2, 3)


FIELDS_READ = [_fields_read(op) for op in ins.ALL]


def tighten(lines: list[Line], ahead: int) -> tuple[list[Line], int, int]:
    """The new lines, how many of them replace the first `ahead`, and their count of registers."""
    uses = Counter(line[field] for line in lines for field in FIELDS_READ[line[0]])
    forward, backward = _fused(lines[:ahead], uses), _fused(lines[ahead:], uses)
    lines, registers = _renumbered(forward + backward)
    return lines, len(forward), registers


def _fused(lines: list[Line], uses: Counter[int]) -> list[Line]:
    """Join each addition with the instruction that makes a term for it alone."""
    result: dict[int, Line] = {}
    makers: dict[int, int] = {}
    for position, line in enumerate(lines):
        op, out, a, b, _ = line
        if op in WITH_ADDITION and uses[out] == 1:
            makers[out] = position
        elif op == ins.ADD and (a in makers or b in makers):
            term, other = (b, a) if b in makers else (a, b)
            maker = result.pop(makers[term])
            line = (WITH_ADDITION[maker[0]], out, maker[2], maker[3], other)
        result[position] = line
    return list(result.values())


def _renumbered(lines: list[Line]) -> tuple[list[Line], int]:
    """Use a register again after its last reader, but not in it: overlap stops vectorising."""
    last = {line[field]: at for at, line in enumerate(lines) for field in FIELDS_READ[line[0]]}
    names: dict[int, int] = {}
    free: list[int] = []
    result, count = [], 0
    for at, line in enumerate(lines):
        op, out, renamed = line[0], line[1], list(line)
        touched = set()
        for field in FIELDS_READ[op]:
            renamed[field] = names[line[field]]
            touched.add(line[field])
        if op not in ins.STORES:
            size = ins.REGISTERS.get(op, 1)
            if size == 1 and free:
                renamed[1] = free.pop()
            else:
                renamed[1], count = count, count + size
            for offset in range(size):
                names[out + offset] = renamed[1] + offset
                touched.add(out + offset)
        free += [names[old] for old in sorted(touched) if last.get(old, at) == at]
        result.append(tuple(renamed))
    return result, count
