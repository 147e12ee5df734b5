import sys

from leakcheck.catalogue.page import render
from leakcheck.known.entries import IncompleteFixtureError, fixtures_folder, read_entries

if __name__ == "__main__":
    try:
        sys.stdout.write(render(read_entries(fixtures_folder())))
    except IncompleteFixtureError as error:
        sys.exit(str(error))
