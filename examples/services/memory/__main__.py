from memory import routes
from reins import mesh

mesh.run(mesh.listening(routes()))
