project('with-meson', 'c')
program = '#include <stdio.h>\nint main(void) { printf("%zu", sizeof(void *)); }'
values = {'SIZE': meson.get_compiler('c').run(program).stdout(), 'MACHINE': host_machine.cpu()}
facts = configure_file(input: 'facts.py.in', output: 'facts.py', configuration: values)
import('python').find_installation(pure: false).install_sources(facts)
