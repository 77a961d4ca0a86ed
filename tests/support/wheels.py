import zipfile


def make_wheel(folder, name, version, files=None, *, requires=(), metadata="", tag="py3-none-any"):
    """Write a wheel whose bytes depend on the arguments alone. `files` maps paths to text."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    metadata += "".join(f"Requires-Dist: {each}\n" for each in requires)
    contents = {
        **({f"{module}/__init__.py": f"VERSION = {version!r}\n"} if files is None else files),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    contents[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*contents, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    wheel = folder / f"{module}-{version}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in contents.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return wheel


def make_greeters(folder):
    """Two releases of a package: 1.0 forgets the name that it should greet, and 2.0 does not."""
    for version, greeting in (("1.0", '"Hello"'), ("2.0", 'f"Hello {name}"')):
        info = f"greeter-{version}.dist-info"
        files = {
            "greeter/__init__.py": f"def greet(name):\n    return {greeting}\n",
            "greeter/cli.py": "from greeter import greet\ndef main(): print(greet('you'))\n",
            f"{info}/entry_points.txt": "[console_scripts]\ngreet = greeter.cli:main\n",
            f"{info}/licenses/LICENSE": "Anyone may greet.\n",
        }
        make_wheel(folder, "greeter", version, files)
