select * from '../students.csv'
