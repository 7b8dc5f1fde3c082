"""What the ranks run that `init(ranks=N)` starts."""

import signal

from distexec.runtime.mpi import MpiTransport
from distexec.runtime.worker import serve_and_exit

if __name__ == "__main__":
    serve_and_exit(MpiTransport.of_parent(), signal.SIG_IGN)  # interrupting a notebook's cell must not end its ranks
