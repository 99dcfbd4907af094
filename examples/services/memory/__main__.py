import asyncio

import mesh
from memory import routes

asyncio.run(mesh.serve(routes()))
