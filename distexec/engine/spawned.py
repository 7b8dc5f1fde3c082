"""What the ranks run that `init(ranks=N)` starts."""

import signal
import sys

from distexec.runtime.mpi import MpiTransport
from distexec.runtime.worker import serve_and_exit

if __name__ == "__main__":
    transport = MpiTransport.of_parent(thread_level=int(sys.argv[1]))
    serve_and_exit(transport, signal.SIG_IGN)  # interrupting a notebook's cell must not end its ranks
