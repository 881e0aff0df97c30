"""What Kaggle can run: its packages, and the older of its Pythons."""

import ast
import re

from quora_kernel.bundler.source_files import SourceFile

# From the lists and tests of Kaggle/docker-python, with what torch, numba and ipykernel depend on.
KAGGLE_PACKAGES = """
    IPython PIL bs4 catboost category_encoders cv2 datasets emoji fasttext filelock fuzzywuzzy
    gensim huggingface_hub jax joblib keras langid lightgbm llvmlite markdown_it matplotlib networkx
    nltk numba numpy optuna pandas plotly polars psutil pyarrow pytorch_lightning regex safetensors
    scipy seaborn sklearn spacy sympy tensorflow threadpoolctl tokenizers torch torchmetrics
    torchvision tqdm transformers typing_extensions xgboost yaml
""".split()  # noqa: SIM905
# What Python 3.15 has and 3.12 lacks: built-ins, public modules, and common modules' names.
NEWER = re.compile(
    r"""(
    builtins\.(ImportCycleError|PythonFinalizationError|__lazy_import__|frozendict|sentinel)
    |annotationlib|asyncio\.(graph|tools)|compression|concurrent\.interpreters
    |dbm\.sqlite3|importlib\.metadata\.diagnose|math\.integer|pathlib\.types|profiling
    |string\.templatelib|xml\.utils
    |base64\.z85\w+|concurrent\.futures\.InterpreterPoolExecutor|copy\.replace|enum\.EnumDict
    |fnmatch\.filterfalse|functools\.Placeholder|glob\.translate|heapq\.\w+_max|io\.(Reader|Writer)
    |math\.(fma|fmax|fmin|isnormal|issubnormal|signbit)|operator\.is_(not_)?none
    |os\.(process_cpu_count|readinto|reload_environ)|queue\.ShutDown|re\.(PatternError|prefixmatch)
    |statistics\.kde(_random)?|unicodedata\.(block|isxid\w+|iter_graphemes)|uuid\.uuid[678]
    |typing\.(NoDefault|ReadOnly|TypeForm|TypeIs|get_protocol_members|is_protocol)
    |warnings\.deprecated
    )\b""",
    re.VERBOSE,
)
TOO_NEW = "is newer than Python 3.12, which Kaggle may have"


def check_syntax(file: SourceFile) -> None:
    try:
        tree = ast.parse("\n".join(file.lines), feature_version=(3, 12))
    except SyntaxError as error:
        raise file.error(error, f"{error.msg}, and Kaggle may have 3.12") from None
    for node in ast.walk(tree):  # the parser lets these pass, whatever the version
        if getattr(node, "is_lazy", False):
            raise file.error(node, f"`lazy` {TOO_NEW}; import inside a function")
        element = getattr(node, "elt", None)
        if isinstance(element, ast.Starred) or (isinstance(node, ast.DictComp) and not node.value):
            raise file.error(node, f"unpacking in a comprehension {TOO_NEW}")
        match node:
            case ast.MatchValue(ast.UnaryOp(ast.UAdd())):
                raise file.error(node, f"a plus sign in a pattern {TOO_NEW}")


def is_guarded(file: SourceFile, node: ast.AST) -> bool:
    """Whether the code is ready for it to be missing."""
    inner = node
    for outer in file.ancestors(node):
        match outer:
            case ast.Try(body, handlers) if inner in body:
                caught = [ast.unparse(one.type) if one.type else "Exception" for one in handlers]
                return bool(
                    re.search(r"(Import|ModuleNotFound|Name|Attribute)Error|Exception", str(caught))
                )
            case ast.If(test) if re.search("version_info|hasattr|TYPE_CHECKING", ast.unparse(test)):
                return True
        inner = outer
    return False
