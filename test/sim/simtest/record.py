"""Print what a Hopper computes for each instruction form, as the text of hopper.json.

cd test/sim && python -m simtest.record > hopper.json
"""

import hashlib
import json

from . import gpu, memory_forms, scalar_forms


def digest(array):
    return hashlib.sha256(array.tobytes()).hexdigest()[:12]


def is_exact(form):
    return not any(word in form for word in scalar_forms.APPROXIMATE)


if __name__ == "__main__":
    results = {form: row for form, row in scalar_forms.run(gpu.launch).items() if is_exact(form)}
    results |= {name: case(gpu.launch) for name, case in memory_forms.CASES.items()}
    print(json.dumps({name: digest(result) for name, result in results.items()}, indent=0))
