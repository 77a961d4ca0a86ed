"""A Django application is tested as its manage.py or pytest-django would."""

import pytest

MANAGE = 'import django\nos.environ.setdefault("DJANGO_SETTINGS_MODULE", "site_.settings.dev")'
APPLICATION = {"manage.py": MANAGE, "requirements.txt": "django", "shop/tests.py": ""}
COMMAND = {"command": ["python", "manage.py", "test"]}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (APPLICATION, COMMAND),
        ({f"web/{name}": text for name, text in APPLICATION.items()}, COMMAND | {"cwd": "web"}),
        (
            APPLICATION | {"requirements-dev.txt": "pytest-django"},
            {"pytest": ["shop/tests.py"], "env": {"DJANGO_SETTINGS_MODULE": "site_.settings.dev"}},
        ),
        (
            APPLICATION
            | {"requirements.txt": "pytest-django", "pytest.ini": "[pytest]\naddopts = --ds=x"},
            {"pytest": ["shop/tests.py"]},
        ),
        ({"setup.py": "", "example/manage.py": MANAGE, "test_it.py": ""}, {"pytest": []}),
    ],
)
def test_the_check(init, files, expected):
    assert init(files).checks == {"tests": expected}


def test_an_application_gets_its_requirements_and_no_pytest(init):
    assert init(APPLICATION).installs == {"current": {"requirement_files": ["requirements.txt"]}}


def test_what_the_settings_need(init):
    base = """
STATIC_ROOT = "static"
STATICFILES_STORAGE = "whitenoise.storage.CompressedManifestStaticFilesStorage"
SECRET_KEY = os.environ["KEY"]
DEBUG = env("DEBUG", default=False)
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql"}}
"""
    settings = {"site_/settings/dev.py": "from .base import *", "site_/settings/base.py": base}
    written = init(APPLICATION | settings)
    assert written.checks["tests"]["before"] == [
        ["python", "manage.py", "collectstatic", "--noinput"]
    ]
    assert "read KEY." in written.notes and "postgresql database" in written.notes
